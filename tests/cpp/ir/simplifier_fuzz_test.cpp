// The simplifier against plain integer arithmetic, on random expressions and random views.

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <random>

#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

struct Point {
  std::vector<int64_t> symbols;
  std::vector<int64_t> indices;
};

/// An expression beside its value at each of the points. There is none where Expr promises none:
/// past a division by zero, or a shader's division of a negative number.
struct Sample {
  Expr expr;
  std::vector<std::optional<int64_t>> values;
  std::string text;
};

constexpr int point_count = 40;
const std::vector<Range> symbol_ranges{{0, 12}, {1, Range().max}, {0, Range().max}, {}};

Expr symbol(int id) { return Expr::symbol(id, "s" + std::to_string(id), symbol_ranges[id]); }

class Sampler {
 public:
  explicit Sampler(unsigned seed) : random_(seed) {
    for (int id = 0; id < 3; ++id) {
      Expr s = symbol(between(0, 2));
      extents_.push_back(
          pick<Expr>({between(1, 9), 12, s, s * between(2, 4), s + 3, s * symbol(1)}));
    }
    while (points_.size() < point_count) {
      Point point{{between(0, 12), between(1, 9), between(0, 9), between(-9, 9)}, {}};
      for (const Expr& extent : extents_) {
        int size = static_cast<int>(extent.evaluate(point.symbols));
        if (size > 0) point.indices.push_back(pick<int>({0, size - 1, between(0, size - 1)}));
      }
      if (point.indices.size() == extents_.size()) points_.push_back(point);
    }
  }

  const std::vector<Point>& points() const { return points_; }

  Sample expression(int depth) {
    if (depth == 0) return leaf();
    Sample a = expression(depth - 1);
    Sample b = expression(between(0, depth - 1));
    switch (between(0, 11)) {
      case 0:
        return combine(a, "-", b, a.expr - b.expr, std::minus());
      case 1:
      case 2:
        return times(a, factor());
      case 3:
      case 4:
        return quotient(a, factor());
      case 5:
      case 6:
        return remainder(a, factor());
      case 7:
        return combine(a, "min", b, min(a.expr, b.expr), std::ranges::min);
      case 8:
        return combine(a, "max", b, max(a.expr, b.expr), std::ranges::max);
      case 9:
        return times(combine(a, "<", b, less(a.expr, b.expr), std::less()), expression(depth - 1));
      default:
        return plus(a, b);
    }
  }

  /// A position in a tensor, taken through reshapes, permutations and flips.
  Sample view_chain(int length) {
    std::vector<Sample> sizes;
    Sample position = constant(0);
    for (int id = 0; id < 3; ++id) {
      sizes.push_back(variable(extents_[id]));
      position = plus(times(position, sizes.back()), variable(Expr::index(id, extents_[id])));
    }
    for (int step = 0; step < length; ++step) {
      std::ranges::shuffle(sizes, random_);
      std::vector<std::pair<Sample, Sample>> digits;
      for (const Sample& size : sizes) {
        Sample digit = remainder(position, size);
        if (between(0, 4) == 0) digit = plus(plus(size, constant(-1)), times(digit, constant(-1)));
        digits.emplace_back(digit, size);
        position = quotient(position, size);
      }
      std::ranges::shuffle(digits, random_);
      position = constant(0);
      for (const auto& [digit, size] : digits) position = plus(times(position, size), digit);
      position.expr = join_remainders(position.expr);
      position.text = "view";
    }
    return position;
  }

 private:
  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, static_cast<int>(choices.size()) - 1)];
  }

  Sample variable(const Expr& expr) const {
    Sample sample{expr, {}, "(" + expr.to_string() + ")"};
    for (const Point& point : points_) {
      sample.values.emplace_back(expr.evaluate(point.symbols, point.indices));
    }
    return sample;
  }

  Sample constant(int64_t value) const { return variable(value); }

  Sample leaf() {
    int id = between(0, 2);
    Expr index = Expr::index(id, extents_[id]);
    return variable(pick<Expr>({index, index, index, symbol(between(0, 3)), between(-5, 12)}));
  }

  Sample factor() {
    return variable(pick<Expr>({2, 4, between(1, 12), symbol(between(0, 2)), pick(extents_)}));
  }

  template <class Function>
  static Sample combine(const Sample& a, const char* name, const Sample& b, const Expr& expr,
                        Function function) {
    Sample result{expr, {}, "(" + a.text + " " + name + " " + b.text + ")"};
    for (int i = 0; i < point_count; ++i) {
      result.values.emplace_back();
      if (a.values[i] && b.values[i]) result.values[i] = function(*a.values[i], *b.values[i]);
    }
    return result;
  }

  static Sample plus(const Sample& a, const Sample& b) {
    return combine(a, "+", b, a.expr + b.expr, std::plus());
  }

  static Sample times(const Sample& a, const Sample& b) {
    return combine(a, "*", b, a.expr * b.expr, std::multiplies());
  }

  static std::optional<int64_t> rounded_down(const Sample& dividend, int64_t a, int64_t b) {
    if (b == 0 || (a < 0 && !dividend.expr.on_host())) return {};
    return a / b - (a % b < 0 ? 1 : 0);
  }

  static Sample quotient(const Sample& a, const Sample& b) {
    return combine(a, "/", b, a.expr / b.expr,
                   [&](int64_t x, int64_t y) { return rounded_down(a, x, y); });
  }

  static Sample remainder(const Sample& a, const Sample& b) {
    return combine(a, "%", b, a.expr % b.expr, [&](int64_t x, int64_t y) {
      std::optional<int64_t> whole = rounded_down(a, x, y);
      return whole ? std::optional(x - *whole * y) : std::nullopt;
    });
  }

  std::mt19937 random_;
  Shape extents_;
  std::vector<Point> points_;
};

/// Shaders divide without a sign, so simplifying must not make a dividend negative.
bool dividends_are_safe(const Expr& expr, const Point& point) {
  for (const Monomial& monomial : expr.monomials()) {
    for (const auto& atom : monomial.factors) {
      if (atom->on_host()) continue;
      bool divides = atom->kind == Atom::Kind::div || atom->kind == Atom::Kind::mod;
      if (divides && atom->args[0].evaluate(point.symbols, point.indices) < 0) return false;
      for (const Expr& arg : atom->args) {
        if (!dividends_are_safe(arg, point)) return false;
      }
    }
  }
  return true;
}

testing::AssertionResult agrees(const Sample& sample, const std::vector<Point>& points) {
  for (int i = 0; i < point_count; ++i) {
    if (!sample.values[i]) continue;
    int64_t expected = *sample.values[i];
    const Point& point = points[i];
    Range range = sample.expr.range();
    if (sample.expr.evaluate(point.symbols, point.indices) == expected && range.min <= expected &&
        expected <= range.max && (expected >= 0 || !never_negative(sample.expr)) &&
        dividends_are_safe(sample.expr, point)) {
      continue;
    }
    return testing::AssertionFailure()
           << sample.text << " became " << sample.expr.to_string() << ", but is " << expected
           << " for symbols " << testing::PrintToString(point.symbols) << " and indices "
           << testing::PrintToString(point.indices);
  }
  return testing::AssertionSuccess();
}

TEST(SimplifierFuzz, RandomExpressionsKeepTheirValues) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Sampler sampler(seed);
    for (int i = 0; i < 20; ++i) {
      ASSERT_TRUE(agrees(sampler.expression(1 + i % 5), sampler.points())) << "seed " << seed;
    }
  }
}

TEST(SimplifierFuzz, ComposedViewsKeepTheirPositions) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Sampler sampler(seed);
    ASSERT_TRUE(agrees(sampler.view_chain(1 + seed % 3), sampler.points())) << "seed " << seed;
  }
}

}  // namespace
}  // namespace pumice
