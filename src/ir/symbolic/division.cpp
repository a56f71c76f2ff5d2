// Quotients and remainders, and the rules that make them disappear from composed views.
#include <algorithm>
#include <numeric>

#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

/// dividend == divisor * quotient + remainder
struct Split {
  Expr quotient;
  Expr remainder;
};

std::optional<Monomial> divide_exactly(Monomial dividend, const Monomial& divisor) {
  if (divisor.coefficient != -1 && dividend.coefficient % divisor.coefficient != 0) return {};
  dividend.coefficient = floor_div(dividend.coefficient, divisor.coefficient);
  for (const auto& factor : divisor.factors) {
    const auto match = std::ranges::find(dividend.factors, factor->hash, &Atom::hash);
    if (match == dividend.factors.end()) return std::nullopt;
    dividend.factors.erase(match);
  }
  return dividend;
}

// Polynomial long division. The offset stays in the remainder.
Split long_division(const Expr& dividend, const Expr& divisor) {
  const Monomial leading =
      divisor.constant() ? Monomial{divisor.offset(), {}} : divisor.monomials().back();
  Split split{0, dividend};
  for (int steps = 0; steps < 64; ++steps) {
    std::optional<Monomial> step;
    for (const Monomial& monomial : split.remainder.monomials()) {
      if (auto part = divide_exactly(monomial, leading)) step = std::move(part);
    }
    if (!step) break;
    split.quotient = split.quotient + to_expr(*step);
    split.remainder = split.remainder - to_expr(*step) * divisor;
  }
  return split;
}

std::optional<Expr> exact_quotient(const Expr& dividend, const Expr& divisor) {
  const auto [quotient, remainder] = long_division(dividend, divisor);
  if (remainder == 0) return quotient;
  if (remainder.constant() && divisor.constant() > 0 &&
      remainder.offset() % divisor.offset() == 0) {
    return quotient + remainder.offset() / divisor.offset();
  }
  return std::nullopt;
}

// Moves multiples of the divisor from the dividend into the quotient. Shaders divide without a
// sign, so a remainder that they compute must not turn negative.
Split take_multiples(const Expr& dividend, const Expr& divisor) {
  Split split = long_division(dividend, divisor);
  const bool on_host = split.remainder.on_host();
  if (const auto step = divisor.constant()) {
    const int64_t least = on_host ? split.remainder.offset() : split.remainder.range().min;
    const bool from_symbols = !on_host && least < 0 && never_negative(split.remainder);
    if (!from_symbols && (on_host || least > -(int64_t{1} << 28))) {
      const int64_t whole = floor_div(least, *step);
      return {split.quotient + whole, split.remainder - divisor * whole};
    }
  }
  if (on_host || never_negative(split.remainder)) return split;
  return {0, dividend};
}

bool proven_within(const Expr& value, const Expr& extent) {
  return never_negative(value) && never_negative(extent - 1 - value);
}

/// dividend == unit * high + low with 0 <= low < unit, and divisor == unit * rest.
struct Digits {
  Expr unit;
  Expr high;
  Expr low;
  Expr rest;
};

// Finds the factor that `(4 * i + 1) / 8` shares with its divisor, to make it `i / 2`.
std::optional<Digits> common_unit(const Expr& dividend, const Expr& divisor) {
  std::vector<Expr> units;
  auto gcd_with_offset = [](const Expr& x) { return std::gcd(coefficient_gcd(x), x.offset()); };
  if (dividend.offset() == unbounded.min || divisor.offset() == unbounded.min) return std::nullopt;
  for (const Group& group : groups_of(dividend)) {
    if (group.factors.empty()) continue;
    if (!group.coefficient.constant() && never_negative(group.coefficient)) {
      units.push_back(group.coefficient);
    }
    units.emplace_back(std::gcd(gcd_with_offset(group.coefficient), gcd_with_offset(divisor)));
  }
  units.emplace_back(std::gcd(coefficient_gcd(dividend), gcd_with_offset(divisor)));
  for (const Expr& unit : units) {
    if (unit == 1 || unit == 0) continue;
    const auto rest = exact_quotient(divisor, unit);
    if (!rest) continue;
    const auto [high, low] = take_multiples(dividend, unit);
    if (high != 0 && proven_within(low, unit)) return Digits{unit, high, low, *rest};
  }
  return std::nullopt;
}

Range quotient_range(Range dividend, Range divisor) {
  const int64_t least = std::max<int64_t>(divisor.min, 1);
  auto divided = [](int64_t bound, int64_t by) {
    return bound == unbounded.min || bound == unbounded.max ? bound : floor_div(bound, by);
  };
  if (divisor.min == divisor.max)
    return {divided(dividend.min, least), divided(dividend.max, least)};
  return {divided(std::min<int64_t>(dividend.min, 0), least),
          divided(std::max<int64_t>(dividend.max, 0), least)};
}

// Of a dividend that holds no more multiples of the divisor.
Expr reduced_quotient(const Expr& dividend, const Expr& divisor) {
  if (dividend == 0 || proven_within(dividend, divisor)) return 0;
  if (dividend == -1) return -1;
  if (const auto digits = common_unit(dividend, divisor)) return digits->high / digits->rest;

  const Atom* inner = as_atom(dividend - dividend.offset());
  if (inner != nullptr && inner->kind == Atom::Kind::div) {
    return (inner->args[0] + inner->args[1] * dividend.offset()) / (inner->args[1] * divisor);
  }
  if (inner != nullptr && inner->kind == Atom::Kind::mod && dividend.offset() == 0) {
    if (const auto rest = exact_quotient(inner->args[1], divisor)) {
      return inner->args[0] / divisor % *rest;
    }
  }
  return make_atom(Atom::Kind::div, {dividend, divisor},
                   quotient_range(dividend.range(), divisor.range()));
}

const Atom* remainder_in(const Group& group) {
  const bool single = group.factors.size() == 1 && group.factors[0]->kind == Atom::Kind::mod;
  return single ? group.factors[0].get() : nullptr;
}

Expr reduced_remainder(const Expr& dividend, const Expr& divisor) {
  if (dividend == 0 || proven_within(dividend, divisor)) return dividend;
  if (const auto digits = common_unit(dividend, divisor)) {
    return digits->unit * (digits->high % digits->rest) + digits->low;
  }
  // (x % 12) % 4 is x % 4.
  if (const Atom* inner = as_atom(dividend); inner != nullptr && inner->kind == Atom::Kind::mod) {
    if (exact_quotient(inner->args[1], divisor)) return inner->args[0] % divisor;
  }
  return make_atom(Atom::Kind::mod, {dividend, divisor},
                   {0, std::max<int64_t>(divisor.range().max, 1) - 1});
}

std::optional<Expr> join_one(const Expr& expr) {
  const std::vector<Group> groups = groups_of(expr);
  for (const Group& group : groups) {
    const Atom* low = remainder_in(group);
    if (low == nullptr) continue;
    const Expr& whole = low->args[0];
    const Expr& base = low->args[1];
    const Expr high = whole / base;
    auto joined = [&](const Expr& from, const Expr& to) {
      return expr + group.coefficient * (to - to_expr(*low) - base * from);
    };
    auto simpler = [&](const Expr& candidate) {
      return weight(candidate) < weight(expr) &&
             candidate.monomials().size() <= expr.monomials().size() + whole.monomials().size() - 2;
    };
    if (Expr candidate = joined(high, whole); simpler(candidate)) return candidate;
    for (const Group& other : groups) {
      const Atom* middle = remainder_in(other);
      if (middle == nullptr || middle->args[0] != high) continue;
      if (other.coefficient != group.coefficient * base) continue;
      const Expr candidate = joined(to_expr(*middle), whole % (base * middle->args[1]));
      if (weight(candidate) < weight(expr)) return candidate;
    }
  }
  return std::nullopt;
}

int64_t host_div(std::span<const int64_t> x) { return floor_div(x[0], x[1]); }

// Sizes divide by positive numbers, but a model's own integer arithmetic may not.
bool may_be_negative(const Expr& divisor) {
  return std::ranges::any_of(divisor.monomials(), [](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [](const auto& atom) {
      return atom->kind == Atom::Kind::symbol && atom->range.min < 0;
    });
  });
}

}  // namespace

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - int64_t{a % b != 0 && (a < 0) != (b < 0)};
}

Expr join_remainders(Expr expr) {
  while (expr.monomials().size() > 1) {
    const auto joined = join_one(expr);
    if (!joined) break;
    expr = *joined;
  }
  return expr;
}

Expr operator/(const Expr& a, const Expr& b) {
  if (b == 1) return a;
  if (b == 0) return 0;
  if (a.constant() && b.constant()) return floor_div(a.offset(), b.offset());
  if (b.range().max < 0) return -a / -b;
  if (a.on_host() && may_be_negative(b)) return Expr::host({"floor_div", host_div, {}}, {a, b});
  const auto [quotient, remainder] = take_multiples(join_remainders(a), b);
  return quotient + reduced_quotient(remainder, b);
}

Expr operator%(const Expr& a, const Expr& b) {
  if (b == 1 || b == 0) return 0;
  if ((a.constant() && b.constant()) || b.range().max < 0 || (a.on_host() && may_be_negative(b))) {
    return a - a / b * b;
  }
  return reduced_remainder(take_multiples(join_remainders(a), b).remainder, b);
}

Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }

Expr round_up(const Expr& a, const Expr& multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace pumice
