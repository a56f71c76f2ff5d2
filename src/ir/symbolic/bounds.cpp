// What the ranges of its variables prove about an expression.
#include <algorithm>

#include "ir/symbolic/checked.hpp"
#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

bool is_infinite(int64_t bound) { return bound == unbounded.min || bound == unbounded.max; }

int64_t saturating_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  const int64_t infinity = (a < 0) == (b < 0) ? unbounded.max : unbounded.min;
  return is_infinite(a) || is_infinite(b) ? infinity : exact_product(a, b).value_or(infinity);
}

int64_t add_or(int64_t a, int64_t b, int64_t infinity) {
  return a == infinity || b == infinity ? infinity : exact_sum(a, b).value_or(infinity);
}

std::optional<Expr> host_bound(const Expr& expr, bool upper);

std::optional<Expr> host_bound(const Atom& atom, bool upper) {
  if (atom.on_host()) return to_expr(atom);
  switch (atom.kind) {
    case Atom::Kind::index:
    case Atom::Kind::data:
    case Atom::Kind::mod:
      return upper ? atom.args.back() - 1 : Expr(0);
    case Atom::Kind::div: {
      const auto dividend = host_bound(atom.args[0], upper);
      return dividend ? std::optional(*dividend / atom.args[1]) : std::nullopt;
    }
    case Atom::Kind::min:
    case Atom::Kind::max: {
      const auto a = host_bound(atom.args[0], upper);
      const auto b = host_bound(atom.args[1], upper);
      if (!a || !b) return std::nullopt;
      return atom.kind == Atom::Kind::min ? min(*a, *b) : max(*a, *b);
    }
    default:
      return Expr(upper ? 1 : 0);
  }
}

// A bound in terms of symbols, which sees that `i < n` for an index `i` over `n`.
std::optional<Expr> host_bound(const Expr& expr, bool upper) {
  Expr total = 0;
  for (const Group& group : groups_of(expr)) {
    Expr product = group.coefficient;
    const Range sign = group.coefficient.range();
    const bool rising = sign.min >= 0 || (sign.max > 0 && never_negative(group.coefficient));
    if (!group.factors.empty() && !rising && !never_negative(-group.coefficient)) return {};
    for (const auto& atom : group.factors) {
      const auto bound = host_bound(*atom, upper == rising);
      if (!bound || (group.factors.size() > 1 && atom->range.min < 0)) return std::nullopt;
      product = product * *bound;
    }
    total = total + product;
  }
  return total;
}

// Tries replacing a minimum, maximum or quotient by what bounds it, as in `n - min(n, 8) >= 0`.
bool host_never_negative(const Expr& expr, int depth) {
  if (expr.range().min >= 0) return true;
  if (depth == 0 || expr.range().max < 0) return false;
  for (const Monomial& monomial : expr.monomials()) {
    if (monomial.factors.size() != 1) continue;
    const Atom& atom = *monomial.factors.front();
    const int64_t factor = monomial.coefficient;
    const Expr rest = expr - to_expr(monomial);
    auto holds_for = [&](const Expr& arg) {
      return host_never_negative(rest + arg * factor, depth - 1);
    };
    if (atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max) {
      const bool one_suffices = (atom.kind == Atom::Kind::max) == (factor > 0);
      return one_suffices ? std::ranges::any_of(atom.args, holds_for)
                          : std::ranges::all_of(atom.args, holds_for);
    }
    if (atom.kind == Atom::Kind::div && atom.args[1].constant()) {
      const Expr& divisor = atom.args[1];
      const Expr least = factor > 0 ? atom.args[0] - divisor + 1 : atom.args[0];
      return host_never_negative(rest * divisor + least * factor + divisor - 1, depth - 1);
    }
  }
  return false;
}

// Reasoning multiplies and subtracts, which bounds such as INT64_MAX would not survive.
bool has_huge_numbers(const Expr& expr) {
  auto huge = [](int64_t value) { return value > int64_t{1} << 40 || value < -(int64_t{1} << 40); };
  return huge(expr.offset()) || std::ranges::any_of(expr.monomials(), huge, &Monomial::coefficient);
}

}  // namespace

Range operator+(Range a, Range b) {
  return {add_or(a.min, b.min, unbounded.min), add_or(a.max, b.max, unbounded.max)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] =
      std::minmax({saturating_mul(a.min, b.min), saturating_mul(a.min, b.max),
                   saturating_mul(a.max, b.min), saturating_mul(a.max, b.max)});
  return {low, high};
}

bool never_negative(const Expr& expr) {
  const Range range = expr.range();
  if (range.min >= 0) return true;
  if (range.max < 0 || has_huge_numbers(expr)) return false;
  const auto least = expr.on_host() ? expr : host_bound(expr, false);
  return least && host_never_negative(*least, 4);
}

}  // namespace pumice
