#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace pumice {

class Term;
struct Atom;
struct Monomial;

/// Inclusive bounds. The extremes of int64 stand for "unbounded".
struct Range {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();
};

/// A function that only the host evaluates, for what polynomials cannot say, such as
/// floor(size * 1.5). Floats travel as their bits. The name is the function's identity.
struct HostFunction {
  const char* name;
  int64_t (*evaluate)(std::span<const int64_t> arguments);
  Range range;
};

/// A symbolic integer: a size, a position, an index into a tensor, or a condition (0 or 1).
///
/// Expressions are immutable and simplified as they are built, using the ranges of their variables.
/// An expression of symbols alone is *host* known: the runtime evaluates it at each call. One with
/// index variables is compiled into shaders, in 32 bits, and there the dividend of `/` and `%`
/// must not be negative wherever the result is used. Divisors are host known and not negative.
class Expr {
 public:
  Expr(int64_t value = 0);  // NOLINT(google-explicit-constructor): numbers are expressions

  /// A value that each call supplies: `id` is its place in the list given to `evaluate`.
  static Expr symbol(int id, std::string name, Range range);
  /// Loop variable number `id`, which runs over [0, extent).
  static Expr index(int id, const Expr& extent);
  /// An integer computed on the GPU, clamped into [0, extent) so that it is safe as an index.
  static Expr data(const Term& value, const Expr& extent);
  static Expr host(const HostFunction& function, std::vector<Expr> arguments);

  std::optional<int64_t> constant() const;
  /// True when no index variable and no data is involved.
  bool on_host() const;
  /// Bit `id` is set for each index variable that the value depends on.
  uint64_t indices() const;
  Range range() const;
  /// Division by zero gives zero, as it only arises for empty tensors.
  int64_t evaluate(std::span<const int64_t> symbols, std::span<const int64_t> indices = {}) const;
  std::string to_string() const;

  uint64_t hash() const;
  /// Compares forms: expressions that differ may still have equal values. The hashes decide, and a
  /// build with assertions checks that equal hashes come from equal structures.
  bool operator==(const Expr& other) const;

  /// The normal form, `offset() + sum of monomials()`; see ir/symbolic/polynomial.hpp.
  int64_t offset() const { return offset_; }
  std::span<const Monomial> monomials() const;
  static Expr from_monomials(int64_t offset, std::vector<Monomial> monomials);

 private:
  struct Sum;
  int64_t offset_ = 0;
  std::shared_ptr<const Sum> sum_;
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
/// Rounds down, like Python's `//`.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr round_up(const Expr& a, const Expr& multiple);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
/// min(max(value, low), high)
Expr clamp(const Expr& value, const Expr& low, const Expr& high);

// Conditions are 0 or 1.
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
/// 0 <= value < extent
Expr within(const Expr& value, const Expr& extent);
Expr both(const Expr& a, const Expr& b);
Expr either(const Expr& a, const Expr& b);
Expr negate(const Expr& condition);
Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false);
/// True when the condition holds for every value of its variables.
inline bool proven(const Expr& condition) { return condition == 1; }

/// Rebuilds the expression with `replace` applied to each symbol, index variable and `data`.
Expr replace_leaves(const Expr& expr, const std::function<Expr(const Atom&)>& replace);

/// A host-known double, for sizes computed through floats and for resampling scales.
struct Real {
  Expr bits;

  static Real of(double value);
  static Real of(const Expr& integer);
  std::optional<double> constant() const;
};

Real operator+(const Real& a, const Real& b);
Real operator-(const Real& a, const Real& b);
Real operator*(const Real& a, const Real& b);
Real operator/(const Real& a, const Real& b);
Real pow(const Real& a, const Real& b);
/// Rounds to the nearest float32, to follow arithmetic that PyTorch does in that type.
Real to_single(const Real& value);
Expr less(const Real& a, const Real& b);
Expr floor(const Real& value);
Expr ceil(const Real& value);
Expr trunc(const Real& value);
/// Halves go to the even neighbour.
Expr round(const Real& value);

}  // namespace pumice
