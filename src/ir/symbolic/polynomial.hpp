#pragma once

#include "ir/symbolic/term.hpp"

// The normal form of Expr: a polynomial over atoms, for the simplifier and the shader generator.
namespace pumice {

/// A factor that the polynomial cannot break down: a variable, or a function such as a quotient.
struct Atom : std::enable_shared_from_this<Atom> {
  enum class Kind {
    symbol,        // id, name
    host,          // function(args...)
    index,         // id, args: extent
    data,          // value, args: extent
    div,           // args: dividend, divisor
    mod,           // args: dividend, divisor
    min,           // args: two
    max,           // args: two
    non_negative,  // args[0] >= 0
  };

  Kind kind = Kind::symbol;
  int id = 0;
  std::string name;
  std::vector<Expr> args;
  std::optional<Term> value;
  HostFunction function{};
  Range range;

  // Derived by `make_atom`.
  uint64_t hash = 0;
  uint64_t indices = 0;
  bool has_data = false;
  int64_t weight = 1;

  bool on_host() const { return indices == 0 && !has_data; }
};

using Factors = std::vector<std::shared_ptr<const Atom>>;

struct Monomial {
  int64_t coefficient = 1;
  /// Sorted, host-known ones first.
  Factors factors;
};

/// The atom as an expression, with no simplification beyond a range of one value.
Expr make_atom(Atom atom);
Expr make_atom(Atom::Kind kind, std::vector<Expr> args, Range range);
Expr to_expr(const Atom& atom);
Expr to_expr(const Monomial& monomial);
/// The atom, if the expression is nothing but one.
const Atom* as_atom(const Expr& expr);

/// A total order that looks at structure before numbers, so like layers get like shaders.
int compare(const Expr& a, const Expr& b);
bool has_data(const Expr& expr);
bool has_symbols(const Expr& expr);
/// The number of atoms in the expression, nested ones included: a measure of its cost.
int64_t weight(const Expr& expr);
/// The greatest common divisor of the monomials' coefficients.
int64_t coefficient_gcd(const Expr& expr);

/// The monomials that share the device-side `factors`, and the sum of what multiplies them.
struct Group {
  Expr coefficient;
  Factors factors;
};

/// The expression as a sum of groups. The host-known part, if any, is a group without factors.
std::vector<Group> groups_of(const Expr& expr);

/// Rejoins split coordinates: `x % 4 + 4 * (x / 4)` becomes `x`.
Expr join_remainders(Expr expr);

/// Whether `expr >= 0` follows from the ranges of its variables.
bool never_negative(const Expr& expr);

constexpr Range unbounded;

int64_t floor_div(int64_t a, int64_t b);
Range operator+(Range a, Range b);
Range operator*(Range a, Range b);

}  // namespace pumice
