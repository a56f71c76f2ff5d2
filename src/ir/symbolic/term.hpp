#pragma once

#include <bitset>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/symbolic/op.hpp"
#include "ir/symbolic/shape.hpp"

namespace pumice {

/// A node's place in its Graph.
using NodeId = int;

/// A set of operations.
using Ops = std::bitset<op_count>;

/// The formula for one element of a tensor, in terms of index variables and loads from other
/// tensors. Its type is a compute type: float32, int64, int32 or boolean. Besides a function of
/// `args()`, it may be one of these:
///
///   constant   integer() or real()
///   index      the value of exprs()[0]
///   host_real  the double whose bits are exprs()[0]
///   load       the element of node() at exprs()
///   result     what the enclosing primitive computed; slot() tells several apart
///   guard      exprs()[0] ? args()[0] : args()[1], where only the chosen side touches memory
///   select     args()[0] ? args()[1] : args()[2]
///   cast       args()[0] as target(), rounded or wrapped to that type's width
///   bitcast    float32 as int32, or the reverse
///   check      args()[0], reporting fault slot() unless exprs()[0] <= it < exprs()[1]
class Term {
 public:
  Term() : Term(0) {}
  // NOLINTBEGIN(google-explicit-constructor): numbers are terms
  Term(double value);
  Term(int value);
  Term(int64_t value);
  template <std::same_as<bool> Bool>
  Term(Bool value) : Term(constant(int64_t{value}, DType::boolean)) {}
  // NOLINTEND(google-explicit-constructor)

  static Term constant(int64_t value, DType dtype);
  /// `dtype` is int32, int64, or boolean for a condition. Only host-known values may pass 32 bits.
  static Term index(const Expr& value, DType dtype = DType::int32);
  static Term host_real(const Real& value);
  /// `dtype` is the node's. The index must be in bounds, or under a guard that says it is.
  static Term load(NodeId node, DType dtype, Index index);
  static Term result(DType dtype, int slot = 0);

  Op op() const;
  DType type() const;
  const std::vector<Term>& args() const;
  const std::vector<Expr>& exprs() const;
  NodeId node() const;
  int slot() const;
  /// What a load reads, or a cast makes.
  DType target() const;
  int64_t integer() const;
  double real() const;

  /// Bit `id` is set for each index variable that the value depends on.
  uint64_t indices() const;
  /// The operations in the term, those inside indices too.
  const Ops& operations() const;
  uint64_t hash() const;
  bool operator==(const Term& other) const { return hash() == other.hash(); }

  /// The same operation on other operands, simplified afresh.
  Term with(std::vector<Term> args, std::vector<Expr> exprs) const;

  struct Data;
  explicit Term(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

 private:
  std::shared_ptr<const Data> data_;
};

/// One of PUMICE_FUNCTIONS. Operands are promoted along bool < int32 < int64 < float32.
Term apply(Op op, std::vector<Term> args);
Term guard(const Expr& condition, const Term& if_true, const Term& if_false);
Term select(const Term& condition, const Term& if_true, const Term& if_false);
Term cast(const Term& value, DType dtype);
Term bitcast(const Term& value);
/// The integer `value`. A call in which it is outside [low, high) ends in an InputError that
/// quotes `Graph::faults[fault]`.
Term check(const Term& value, const Expr& low, const Expr& high, int fault);

inline Term operator+(const Term& a, const Term& b) { return apply(Op::add, {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return apply(Op::sub, {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return apply(Op::mul, {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return apply(Op::div, {a, b}); }
inline Term operator-(const Term& a) { return apply(Op::neg, {a}); }

/// Calls `visitor` once for each distinct subterm, operands first, those inside indices too.
void visit(const Term& term, const std::function<void(const Term&)>& visitor);

/// Rebuilds the term from the leaves up, passing each rebuilt subterm through `change`.
Term rewrite(const Term& term, const std::function<Term(const Term&)>& change);

Term replace(const Term& term, const Term& from, const Term& to);

/// Puts `index[id]` in the place of each index variable `id`. Later variables stay.
Term substitute(const Term& term, const Index& index);
Expr substitute(const Expr& expr, const Index& index);

}  // namespace pumice
