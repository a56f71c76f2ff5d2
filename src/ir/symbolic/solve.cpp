// Branch and prune: boxes of values are halved until interval arithmetic decides the conditions.
#include "ir/symbolic/solve.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

constexpr int most_boxes = 200'000;

/// A range for each symbol.
using Box = std::vector<Range>;

bool is_point(Range range) { return range.min == range.max; }

Range quotient(Range dividend, Range divisor) {
  if (divisor.max <= 0) return {0, 0};
  const int64_t least = std::max<int64_t>(divisor.min, 1);
  Range result = unbounded;
  if (dividend.min != unbounded.min) {
    result.min = std::min(floor_div(dividend.min, least), floor_div(dividend.min, divisor.max));
  }
  if (dividend.max != unbounded.max) {
    result.max = std::max(floor_div(dividend.max, least), floor_div(dividend.max, divisor.max));
  }
  if (divisor.min > 0) return result;
  return {std::min<int64_t>(result.min, 0), std::max<int64_t>(result.max, 0)};
}

Range remainder(Range dividend, Range divisor) {
  if (divisor.max <= 0) return {0, 0};
  const Range whole = quotient(dividend, divisor);
  if (!is_point(divisor) || !is_point(whole)) return {0, divisor.max - 1};
  return {dividend.min - whole.min * divisor.min, dividend.max - whole.min * divisor.min};
}

/// Bounds expressions over one box, and notes the symbols that they depend on.
struct Bounds {
  const Box& box;
  std::vector<int> symbols;

  Range of(const Expr& expr) {
    Range sum{expr.offset(), expr.offset()};
    for (const Monomial& monomial : expr.monomials()) {
      Range product{monomial.coefficient, monomial.coefficient};
      for (const auto& factor : monomial.factors) product = product * of(*factor);
      sum = sum + product;
    }
    return sum;
  }

  Range of(const Atom& atom) {
    if (atom.kind == Atom::Kind::symbol) return box[symbols.emplace_back(atom.id)];
    if (atom.kind == Atom::Kind::host) return of_function(atom);
    const Range a = of(atom.args.front());
    if (atom.kind == Atom::Kind::non_negative) return {a.min >= 0, a.max >= 0};
    const Range b = of(atom.args.back());
    if (atom.kind == Atom::Kind::div) return quotient(a, b);
    if (atom.kind == Atom::Kind::mod) return remainder(a, b);
    if (atom.kind == Atom::Kind::min) return {std::min(a.min, b.min), std::min(a.max, b.max)};
    return {std::max(a.min, b.min), std::max(a.max, b.max)};
  }

  Range of_function(const Atom& atom) {
    std::vector<int64_t> values;
    for (const Expr& argument : atom.args) {
      if (const Range range = of(argument); is_point(range)) values.push_back(range.min);
    }
    if (values.size() < atom.args.size()) return atom.range;
    const int64_t value = atom.function.evaluate(values);
    return {value, value};
  }
};

/// A box that may hold a solution, and the conditions that it does not yet decide.
struct OpenBox {
  Box box;
  std::vector<const Expr*> open;
  /// The symbols that those depend on.
  std::vector<int> symbols;
};

/// Nothing if some condition fails all over the box.
std::optional<OpenBox> examine(const Box& box, const std::vector<const Expr*>& conditions) {
  Bounds bounds{box};
  std::vector<const Expr*> open;
  for (const Expr* condition : conditions) {
    const size_t noted = bounds.symbols.size();
    const Range truth = bounds.of(*condition);
    if (truth.max <= 0) return std::nullopt;
    if (truth.min > 0) {
      bounds.symbols.resize(noted);
    } else {
      open.push_back(condition);
    }
  }
  std::ranges::sort(bounds.symbols);
  bounds.symbols.erase(std::ranges::unique(bounds.symbols).begin(), bounds.symbols.end());
  return OpenBox{box, std::move(open), std::move(bounds.symbols)};
}

/// Sizes multiply, so ranges are compared and halved by ratio rather than by difference.
double spread(Range range) {
  return double(range.max - range.min) / double(std::max<int64_t>(std::abs(range.min), 1));
}

int64_t middle(Range range) {
  if (range.min < 0 || spread(range) < 4) return floor_div(range.min + range.max, 2);
  return int64_t(std::sqrt(double(range.min + 1) * double(range.max)));
}

}  // namespace

std::optional<std::vector<int64_t>> solve(const std::vector<Expr>& conditions,
                                          const std::vector<Range>& ranges) {
  std::vector<const Expr*> all;
  for (const Expr& condition : conditions) all.push_back(&condition);
  // Breadth first, so that a long border which holds no solution cannot hide a wide region.
  std::deque<OpenBox> queue;
  if (auto whole = examine(ranges, all)) queue.push_back(std::move(*whole));
  for (int count = 0; !queue.empty() && count < most_boxes; ++count, queue.pop_front()) {
    const auto& [box, open, symbols] = queue.front();
    Box corner;
    std::vector<int64_t> values;
    for (const Range& range : box) {
      corner.push_back({range.min, range.min});
      values.push_back(range.min);
    }
    if (const auto point = examine(corner, open); point && point->open.empty()) return values;

    const int widest = std::ranges::max(symbols, {}, [&](int id) { return spread(box[id]); });
    if (is_point(box[widest])) continue;
    const int64_t cut = middle(box[widest]);
    for (const Range half : {Range{box[widest].min, cut}, Range{cut + 1, box[widest].max}}) {
      Box part = box;
      part[widest] = half;
      if (auto candidate = examine(part, open)) queue.push_back(std::move(*candidate));
    }
  }
  return std::nullopt;
}

}  // namespace pumice
