#include <cmath>

#include "ops/elementwise/math.hpp"

namespace pumice::ops {
namespace {

Value fmod(const Value& a, const Value& b) { return ops::apply(Op::fmod, {a, b}); }

/// Where rounding a quotient down differs from truncating it.
Value rounds_down(const Value& a, const Value& b) {
  const Value rest = fmod(a, b);
  return (rest != 0) & ((rest < 0) != (b.as(rest.dtype()) < 0));
}

Value remainder(const Value& a, const Value& b) {
  return where(rounds_down(a, b), fmod(a, b) + b, fmod(a, b));
}

Value floor_divide(const Value& a, const Value& b) {
  const DType dtype = result_type({a, b});
  const Value carry = rounds_down(a, b).to(dtype);
  if (!is_float(dtype)) return (ops::apply(Op::div, {a, b}) - carry).as(dtype);
  // floor(a / b) is off by one where the quotient rounds up to a whole number.
  return where(b == 0, a / b, round((a - fmod(a, b)) / b) - carry).as(dtype);
}

Value divide(Call& c) {
  const Value a = c.tensor("self");
  const Value b = c.tensor("other");
  const std::string mode = c.text("rounding_mode", "");
  if (mode.empty()) return a / b;
  if (mode == "floor") return floor_divide(a, b);
  if (mode != "trunc") fail<FormatError>("there is no rounding mode '{}'", mode);
  const Value quotient = ops::apply(Op::div, {a, b});
  if (!is_float(quotient.dtype())) return quotient;
  // A GPU's division is not correctly rounded, so 6 / 3 may fall just short of 2.
  return where((fmod(a, b) == 0) & ~is_inf(b), round(quotient), trunc(quotient));
}

/// `x` in the type of its sum with `y`, times the argument "alpha".
Value times_alpha(Call& c, const Value& x, const Value& y) {
  const DType dtype = result_type({x, y});
  return scaled(x.as(dtype), c.tensor("alpha", 1).as(dtype));
}

/// Half types round only when they are stored. But adding a number so large that the type has no
/// room for a fraction beside it is how a model rounds, so that sum is rounded at once.
Value add_or_subtract(Op op, const Value& a, const Value& b) {
  Value result = ops::apply(op, {a, b});
  const DType dtype = result.dtype();
  if (dtype != DType::float16 && dtype != DType::bfloat16) return result;
  const auto leaves_no_fraction = [&](const Term& term) {
    return term.op() == Op::constant &&
           std::fabs(term.real()) >= (dtype == DType::float16 ? 0x1p10 : 0x1p7);
  };
  const bool rounds = leaves_no_fraction(a.term()) || leaves_no_fraction(b.term());
  return rounds ? result.as(DType::float32).to(dtype) : result;
}

Value add(Call& c) {
  const Value x = c.tensor("self");
  return add_or_subtract(Op::add, x, times_alpha(c, c.tensor("other"), x));
}

Value subtract(Call& c, Call::Name from, Call::Name what) {
  const Value x = c.tensor(from);
  return add_or_subtract(Op::sub, x, times_alpha(c, c.tensor(what), x));
}

Value power(Call& c) {
  const Value base = c.tensor("self");
  return pow(base, c.tensor("exponent"));
}

Value clamp_to_arguments(Call& c) {
  Values all = {c.tensor("self")};
  for (const char* name : {"min", "max"}) {
    if (c.has(name)) all.push_back(c.tensor(name));
  }
  const DType dtype = result_type(all);
  Value x = all[0].as(dtype);
  if (c.has("min")) x = maximum(x, all[1].as(dtype));
  return c.has("max") ? minimum(x, all.back().as(dtype)) : x;
}

Value lerp(Call& c) {
  const Value start = c.tensor("self");
  const Value end = c.tensor("end");
  const Value weight = c.tensor("weight");
  return where(abs(weight) < 0.5, start + weight * (end - start),
               end - (end - start) * (1 - weight));
}

Value logaddexp(const Value& a, const Value& b, double log_base) {
  const Value gap = where(a == b, 0, abs(a - b));
  return maximum(a, b) + log1p(exp(gap * -log_base)) / log_base;
}

Value nextafter(const Value& a, const Value& b) {
  if (a.dtype() != DType::float32) fail<UnsupportedError>("only float32 is supported");
  const Value step = where((a < b) == (a > 0), 1, -1).to(DType::int32);
  const Value least = copysign(bit_cast(Value(1).to(DType::int32)), b);
  const Value moved = where(a == 0, least, bit_cast(bit_cast(a) + step));
  return where(is_nan(a) | is_nan(b), not_a_number, where(a == b, b, moved));
}

Operator ignoring_nan(Op op) {
  return binary([op](const Value& a, const Value& b) {
    return where(is_nan(a), b, where(is_nan(b), a, ops::apply(op, {a, b})));
  });
}

void add_real_functions(Table& table) {
  table.add("aten.atan2 aten.arctan2", binary(atan2));
  table.add("aten.hypot", float_binary(hypot));
  table.add("aten.copysign.Tensor|Scalar", float_binary(copysign));
  table.add("aten.nextafter", float_binary(nextafter));
  table.add("aten.ldexp.Tensor", float_binary([](auto& a, auto& b) { return a * exp2(b); }));
  table.add("aten.logaddexp", float_binary([](auto& a, auto& b) { return logaddexp(a, b, 1); }));
  table.add("aten.logaddexp2",
            float_binary([](auto& a, auto& b) { return logaddexp(a, b, std::numbers::ln2); }));
  table.add(
      "aten.xlogy.Tensor|Scalar_Self|Scalar_Other "
      "aten.special_xlogy.default|self_scalar|other_scalar",
      float_binary(xlogy));
  table.add(
      "aten.special_xlog1py.default|self_scalar|other_scalar",
      float_binary([](auto& x, auto& y) { return where((x == 0) & ~is_nan(y), 0, x * log1p(y)); }));
  table.add("aten.lerp.Tensor|Scalar", lerp);
  table.add("aten.heaviside", [](Call& c) {
    const Value x = c.tensor("self");
    return where(x == 0, c.tensor("values"), (x > 0).to(x.dtype()));
  });
}

}  // namespace

void add_arithmetic(Table& table) {
  table.add("aten.add.Tensor|Scalar", add);
  table.add("aten._add_relu.Tensor|Scalar", [](Call& c) { return relu(add(c)); });
  table.add("aten.sub.Tensor|Scalar aten.subtract.Tensor|Scalar",
            [](Call& c) { return subtract(c, "self", "other"); });
  table.add("aten.rsub.Tensor|Scalar", [](Call& c) { return subtract(c, "other", "self"); });
  table.add("aten.mul.Tensor|Scalar aten.multiply.Tensor|Scalar", binary(std::multiplies()));
  table.add(
      "aten.div.Tensor|Scalar|Tensor_mode|Scalar_mode aten.true_divide.Tensor|Scalar "
      "aten.divide.Tensor|Scalar|Tensor_mode|Scalar_mode",
      divide);
  table.add("aten.floor_divide.default|Scalar", binary(floor_divide));
  table.add("aten.fmod.Tensor|Scalar", binary(fmod));
  table.add("aten.remainder.Tensor|Scalar|Scalar_Tensor", binary(remainder));
  table.add("aten.pow.Tensor_Tensor|Tensor_Scalar|Scalar", power);
  table.add("aten.float_power.Tensor_Tensor|Tensor_Scalar|Scalar", [](Call& c) {
    const Value base = c.tensor("self").as(DType::float64);
    return pow(base, c.tensor("exponent").as(DType::float64));
  });
  table.add("aten.addcmul", [](Call& c) {
    const Value product = scaled(c.tensor("tensor1"), c.tensor("value", 1)) * c.tensor("tensor2");
    return c.tensor("self") + product;
  });
  table.add("aten.addcdiv", [](Call& c) {
    const Value quotient = scaled(c.tensor("tensor1"), c.tensor("value", 1)) / c.tensor("tensor2");
    return c.tensor("self") + quotient;
  });
  table.add("aten.maximum aten.max.other", binary(maximum));
  table.add("aten.minimum aten.min.other", binary(minimum));
  table.add("aten.fmax", ignoring_nan(Op::maximum));
  table.add("aten.fmin", ignoring_nan(Op::minimum));
  table.add(
      "aten.clamp.default|Tensor aten.clip.default|Tensor aten.clamp_min.default|Tensor "
      "aten.clamp_max.default|Tensor",
      clamp_to_arguments);
  add_real_functions(table);
}

}  // namespace pumice::ops
