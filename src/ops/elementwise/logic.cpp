#include "ops/elementwise/math.hpp"

// Comparisons, selection, and logical and bitwise functions.
namespace pumice::ops {
namespace {

template <class Function>
Operator logical(Function function) {
  return binary([function](const Value& a, const Value& b) {
    return function(a.to(DType::boolean), b.to(DType::boolean));
  });
}

Operator shift(Op op) {
  return binary([op](const Value& a, const Value& b) { return ops::apply(op, {a, b}); });
}

Value is_finite(const Value& x) { return ~(is_nan(x) | is_inf(x)); }

Value is_close(Call& c) {
  const Value a = c.tensor("self");
  const Value b = c.tensor("other");
  const Value gap = abs(floating(a) - floating(b));
  const Value allowed = c.tensor("atol", 1e-8) + abs(floating(b) * c.tensor("rtol", 1e-5));
  const Value close = (a == b) | (is_finite(gap) & (gap <= allowed));
  return c.flag("equal_nan", false) ? close | (is_nan(a) & is_nan(b)) : close;
}

}  // namespace

void add_logic(Table& table) {
  table.add("aten.eq.Tensor|Scalar", binary(std::equal_to()));
  table.add("aten.ne.Tensor|Scalar aten.not_equal.Tensor|Scalar", binary(std::not_equal_to()));
  table.add("aten.lt.Tensor|Scalar aten.less.Tensor|Scalar", binary(std::less()));
  table.add("aten.le.Tensor|Scalar aten.less_equal.Tensor|Scalar", binary(std::less_equal()));
  table.add("aten.gt.Tensor|Scalar aten.greater.Tensor|Scalar", binary(std::greater()));
  table.add("aten.ge.Tensor|Scalar aten.greater_equal.Tensor|Scalar", binary(std::greater_equal()));
  table.add("aten.isclose", is_close);

  table.add("aten.isnan", unary(is_nan));
  table.add("aten.isinf", unary(is_inf));
  table.add("aten.isfinite", unary(is_finite));
  table.add("aten.isposinf", unary([](const Value& x) { return x == infinity; }));
  table.add("aten.isneginf", unary([](const Value& x) { return x == -infinity; }));
  table.add("aten.isreal",
            [](Call& c) { return c.full(c.tensor("self").shape(), DType::boolean, 1); });
  table.add("aten.signbit", unary(sign_bit));

  table.add("aten.where.self|Scalar|ScalarSelf|ScalarOther", [](Call& c) {
    const Values v = {c.tensor("condition"), c.tensor("self"), c.tensor("other")};
    return where(v[0], v[1], v[2]);
  });
  table.add("aten.masked_fill.Scalar|Tensor", [](Call& c) {
    const Values v = {c.tensor("mask"), c.tensor("value"), c.tensor("self")};
    return where(v[0], v[1].to(v[2].dtype()), v[2]);
  });

  table.add("aten.logical_not", unary([](const Value& x) { return ~x.to(DType::boolean); }));
  table.add("aten.logical_and", logical(std::bit_and()));
  table.add("aten.logical_or", logical(std::bit_or()));
  table.add("aten.logical_xor", logical(std::bit_xor()));

  table.add("aten.bitwise_not", unary(std::bit_not()));
  table.add("aten.bitwise_and.Tensor|Scalar|Scalar_Tensor aten.__and__.Tensor|Scalar",
            binary(std::bit_and()));
  table.add("aten.bitwise_or.Tensor|Scalar|Scalar_Tensor aten.__or__.Tensor|Scalar",
            binary(std::bit_or()));
  table.add("aten.bitwise_xor.Tensor|Scalar|Scalar_Tensor aten.__xor__.Tensor|Scalar",
            binary(std::bit_xor()));
  table.add(
      "aten.bitwise_left_shift.Tensor|Tensor_Scalar|Scalar_Tensor aten.__lshift__.Tensor|Scalar",
      shift(Op::shift_left));
  table.add(
      "aten.bitwise_right_shift.Tensor|Tensor_Scalar|Scalar_Tensor aten.__rshift__.Tensor|Scalar",
      shift(Op::shift_right));
}

}  // namespace pumice::ops
