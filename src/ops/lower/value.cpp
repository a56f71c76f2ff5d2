#include "ops/lower/value.hpp"

#include <algorithm>
#include <array>

#include "ir/fail.hpp"
#include "ops/lower/call.hpp"

namespace pumice::ops {
namespace {

DType dtype_of(const Number& number) {
  if (number.kind == Number::Kind::real) return DType::float32;
  return number.kind == Number::Kind::boolean ? DType::boolean : DType::int64;
}

Term term_of(const Number& number) {
  if (number.kind == Number::Kind::real) {
    const auto known = number.as_real().constant();
    return known ? Term(*known) : Term::host_real(number.as_real());
  }
  const auto known = number.bits.constant();
  return known ? Term::constant(*known, dtype_of(number))
               : Term::index(number.bits, dtype_of(number));
}

int category(DType dtype) {
  if (is_float(dtype)) return 2;
  return is_integer(dtype) ? 1 : 0;
}

bool can_overflow(Op op) {
  return traits_of(op).growth == Growth::arithmetic || traits_of(op).growth == Growth::steep;
}

Term apply_to_bools(Op op, Terms terms) {
  switch (op) {
    case Op::add:
    case Op::maximum:
      return pumice::apply(Op::bit_or, std::move(terms));
    case Op::mul:
    case Op::minimum:
      return pumice::apply(Op::bit_and, std::move(terms));
    case Op::bit_not:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::equal:
      return pumice::apply(op, std::move(terms));
    default:
      for (Term& term : terms) term = cast(term, DType::int32);
      return cast(pumice::apply(op, std::move(terms)), DType::boolean);
  }
}

}  // namespace

Value::Value(Call* call, Shape shape, DType dtype, Term term)
    : call_(call), shape_(std::move(shape)), dtype_(dtype), term_(std::move(term)) {
  if (term_.type() != compute_type(dtype)) term_ = cast(term_, compute_type(dtype));
}

Value::Value(const Number& number, Call* call)
    : call_(call), dtype_(dtype_of(number)), term_(term_of(number)), is_number_(true) {}

const Expr& Value::size(int dim) const {
  if (dim < -rank() || dim >= rank()) {
    fail<FormatError>("a tensor of shape {} has no dimension {}", to_string(shape_), dim);
  }
  return shape_[dim < 0 ? dim + rank() : dim];
}

Term Value::at(const Index& index) const {
  if (index.size() != shape_.size()) {
    fail<FormatError>("expected {} dimensions, not shape {}", index.size(), to_string(shape_));
  }
  return substitute(term_, index);
}

Term Value::broadcast_at(const Index& index) const {
  if (index.size() < shape_.size()) return at(index);
  Index own(index.end() - rank(), index.end());
  for (int d = 0; d < rank(); ++d) {
    if (shape_[d] == 1) own[d] = 0;
  }
  return at(own);
}

Value Value::to(DType dtype) const {
  return {call_, shape_, dtype, dtype == dtype_ ? term_ : cast(term_, dtype)};
}

Value Value::as(DType dtype) const {
  Value result = is_float(dtype) ? Value(call_, shape_, dtype, term_) : to(dtype);
  result.is_number_ = is_number_;
  return result;
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_float(a) ? DType::float32 : DType::int16;
}

DType result_type(const Values& values) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const Value& value : values) {
    auto& slot = by_priority[value.is_number() ? 2 : int{value.rank() == 0}];
    slot = slot ? promote(*slot, value.dtype()) : value.dtype();
  }
  DType result = DType::boolean;
  for (const auto& slot : by_priority) {
    if (slot && category(*slot) > category(result)) result = *slot;
  }
  return result;
}

Value floating(const Value& x) { return is_float(x.dtype()) ? x : x.as(DType::float32); }

Value reshape(const Value& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  if (x.call() == nullptr) return {nullptr, shape, x.dtype(), x.term()};
  x.call()->require(equal(numel(x.shape()), numel(shape)), "{} elements cannot be viewed as {}",
                    {numel(x.shape()), numel(shape)});
  return x.call()->generate(shape, x.dtype(), [&](const Index& i) {
    return x.at(unflatten(flatten(i, shape), x.shape()));
  });
}

Value permute(const Value& x, const std::vector<int>& order) {
  Shape shape;
  for (const int d : order) shape.push_back(x.size(d));
  const Index index = variables(shape);
  Index source(x.rank());
  for (size_t d = 0; d < order.size(); ++d) source[Call::wrap_dim(order[d], x.rank())] = index[d];
  return {x.call(), shape, x.dtype(), x.at(source)};
}

Value elementwise(const Values& operands, DType dtype,
                  const std::function<Term(const Terms&)>& formula) {
  Call* call = nullptr;
  Shape shape;
  for (const Value& operand : operands) {
    if (operand.call() != nullptr) call = operand.call();
    shape = call != nullptr && !shape.empty() ? broadcast_shapes(*call, shape, operand.shape())
                                              : operand.shape();
  }
  Terms terms;
  for (const Value& operand : operands) {
    const bool as_is = operand.rank() == 0 || operand.shape() == shape;
    terms.push_back(as_is || call == nullptr ? operand.term()
                                             : expand(*call, operand, shape).term());
  }
  Value result(call, shape, dtype, formula(terms));
  result.is_number_ = std::ranges::all_of(operands, &Value::is_number);
  return result;
}

Value apply(Op op, const Values& operands) {
  DType dtype = result_type(operands);
  if (traits_of(op).takes == Takes::floats && !is_float(dtype)) dtype = DType::float32;
  if (traits_of(op).refuses_floats() && is_float(dtype)) {
    fail<FormatError>("a bitwise function cannot take {}", name_of(dtype));
  }
  // A comparison sees a number as the tensor's type would hold it.
  const bool compares = traits_of(op).gives == Gives::boolean;
  Values promoted;
  for (const Value& x : operands) {
    promoted.push_back(compares && x.is_number() ? x.to(dtype) : x.as(dtype));
  }
  return elementwise(promoted, compares ? DType::boolean : dtype, [&](const Terms& terms) {
    if (dtype == DType::boolean) return apply_to_bools(op, terms);
    const Term term = pumice::apply(op, terms);
    const bool narrow = is_integer(dtype) && dtype != compute_type(dtype);
    return narrow && can_overflow(op) ? cast(term, dtype) : term;
  });
}

Value operator+(const Value& a, const Value& b) { return ops::apply(Op::add, {a, b}); }
Value operator-(const Value& a, const Value& b) { return ops::apply(Op::sub, {a, b}); }
Value operator*(const Value& a, const Value& b) { return ops::apply(Op::mul, {a, b}); }

Value operator/(const Value& a, const Value& b) {
  return ops::apply(Op::div, {is_float(b.dtype()) ? a : floating(a), b});
}

Value operator-(const Value& x) { return ops::apply(Op::neg, {x}); }
Value operator==(const Value& a, const Value& b) { return ops::apply(Op::equal, {a, b}); }
Value operator!=(const Value& a, const Value& b) { return ~(a == b); }
Value operator<(const Value& a, const Value& b) { return ops::apply(Op::less, {a, b}); }
Value operator<=(const Value& a, const Value& b) { return ops::apply(Op::less_equal, {a, b}); }
Value operator>(const Value& a, const Value& b) { return b < a; }
Value operator>=(const Value& a, const Value& b) { return b <= a; }
Value operator&(const Value& a, const Value& b) { return ops::apply(Op::bit_and, {a, b}); }
Value operator|(const Value& a, const Value& b) { return ops::apply(Op::bit_or, {a, b}); }
Value operator^(const Value& a, const Value& b) { return ops::apply(Op::bit_xor, {a, b}); }
Value operator~(const Value& x) { return ops::apply(Op::bit_not, {x}); }

Value where(const Value& condition, const Value& if_true, const Value& if_false) {
  const DType dtype = result_type({if_true, if_false});
  return elementwise({condition.as(DType::boolean), if_true.as(dtype), if_false.as(dtype)}, dtype,
                     [](const Terms& t) { return select(t[0], t[1], t[2]); });
}

Value minimum(const Value& a, const Value& b) { return ops::apply(Op::minimum, {a, b}); }
Value maximum(const Value& a, const Value& b) { return ops::apply(Op::maximum, {a, b}); }

Value clamp(const Value& x, const Value& low, const Value& high) {
  const DType dtype = result_type({x, low, high});
  return minimum(maximum(x.as(dtype), low.as(dtype)), high.as(dtype));
}

}  // namespace pumice::ops
