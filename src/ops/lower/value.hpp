#pragma once

#include <concepts>
#include <functional>
#include <vector>

#include "ir/symbolic/term.hpp"

namespace pumice::ops {

class Call;

/// A Python number that the host knows, possibly only once a call has given the symbols.
struct Number {
  enum class Kind { boolean, integer, real };
  Kind kind = Kind::integer;
  /// The integer, 0 or 1, or the bits of the double.
  Expr bits;

  static Number boolean(const Expr& condition) { return {Kind::boolean, condition}; }
  static Number integer(const Expr& value) { return {Kind::integer, value}; }
  static Number real(const Real& value) { return {Kind::real, value.bits}; }
  Real as_real() const { return kind == Kind::real ? Real{bits} : Real::of(bits); }
};

/// A lazy tensor: a formula over `variables(shape())`. Nothing enters the graph until an operator
/// returns the value or stores it. Values come from a Call, and must not outlive it.
///
/// Arithmetic follows PyTorch: operands broadcast, types promote, narrow integers wrap. Half types
/// compute in float32 and round only in `to`.
class Value {
 public:
  Value(Call* call, Shape shape, DType dtype, Term term);
  // NOLINTBEGIN(google-explicit-constructor): Python numbers are values, and promote weakly
  Value(const Number& number, Call* call = nullptr);
  Value(double number) : Value(Number::real(Real::of(number))) {}
  Value(int number) : Value(Number::integer(number)) {}
  Value(int64_t number) : Value(Number::integer(number)) {}
  Value(const Expr& number) : Value(Number::integer(number)) {}
  Value(const Real& number) : Value(Number::real(number)) {}
  template <std::same_as<bool> Bool>
  Value(Bool number) : Value(Number::boolean(int64_t{number})) {}
  // NOLINTEND(google-explicit-constructor)

  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// Negative dimensions count from the end. One that is out of range is a FormatError.
  const Expr& size(int dim) const;
  DType dtype() const { return dtype_; }
  const Term& term() const { return term_; }
  /// A Python number, not a tensor of rank 0.
  bool is_number() const { return is_number_; }
  /// Null for a literal, and for what was computed from literals alone.
  Call* call() const { return call_; }

  /// The element at `index`, which has one coordinate per dimension and must be in bounds.
  Term at(const Index& index) const;
  /// The element that broadcasting puts at `index`, which may have more dimensions. Only sizes that
  /// are the constant 1 stretch; `expand` handles the dynamic ones too.
  Term broadcast_at(const Index& index) const;
  /// Converts as PyTorch does, rounding or wrapping. The result is a tensor.
  Value to(DType dtype) const;
  /// Like `to`, but does not round to a half type: what promotion does to an operand.
  Value as(DType dtype) const;

 private:
  friend Value elementwise(const std::vector<Value>& operands, DType dtype,
                           const std::function<Term(const std::vector<Term>&)>& formula);

  Call* call_ = nullptr;
  Shape shape_;
  DType dtype_;
  Term term_;
  bool is_number_ = false;
};

using Values = std::vector<Value>;
using Terms = std::vector<Term>;
/// An elementwise function that a matmul or a reduction applies to its result before storing it.
using Epilogue = std::function<Value(const Value&)>;

/// torch.promote_types
DType promote(DType a, DType b);
/// torch.result_type: tensors outrank those of rank 0, and these outrank numbers, within a
/// category.
DType result_type(const Values& values);
/// Integers and bools become float32; floats stay.
Value floating(const Value& x);

/// torch.broadcast_shapes. Each call is required to bring sizes that broadcast.
Shape broadcast_shapes(Call& call, const Shape& a, const Shape& b);
/// Broadcasts to exactly `shape`.
Value expand(Call& call, const Value& x, const Shape& shape);
/// The same elements in row-major order. The counts are required to agree.
Value reshape(const Value& x, const Shape& shape);
/// Dimension `d` of the result is dimension `order[d]` of `x`.
Value permute(const Value& x, const std::vector<int>& order);

/// Broadcasts the operands and applies `formula` to their elements, with no promotion.
Value elementwise(const Values& operands, DType dtype,
                  const std::function<Term(const Terms&)>& formula);
/// One of PUMICE_FUNCTIONS on promoted operands. Functions of floats make integers float32.
Value apply(Op op, const Values& operands);

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
/// True division.
Value operator/(const Value& a, const Value& b);
Value operator-(const Value& x);
Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator~(const Value& x);

Value where(const Value& condition, const Value& if_true, const Value& if_false);
Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
Value clamp(const Value& x, const Value& low, const Value& high);

}  // namespace pumice::ops
