#include <cmath>

#include "ops/elementwise/math.hpp"

namespace pumice::ops {
namespace {

using std::numbers::ln2;

Value acosh(const Value& x) {
  const Value t = x - 1;
  return where(x < 1, not_a_number,
               where(x > swamps_one, log(x) + ln2, log1p(t + sqrt(t * (t + 2)))));
}

Value atanh(const Value& x) { return copysign(log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x); }

/// The cosine of the angle whose sine is `x`.
Value complement(const Value& x) { return sqrt((1 - x) * (1 + x)); }

/// Models take the floor or the ceiling of logarithms, so those of exact powers must be whole.
Value log_base(const Value& x, double base) {
  const Value y = log(x) * (1 / std::log(base));
  const Value whole = round(y);
  if (base == 2) return where(exp2(whole) == x, where(is_inf(y), y, whole), y);
  return where(abs(y - whole) <= abs(whole) * 2.4e-7, whole, y);
}

Value sign(const Value& x) {
  if (x.dtype() == DType::boolean) return x;
  return where(x > 0, 1, where(x < 0, -1, 0)).to(x.dtype());
}

Value round_to_decimals(Call& c) {
  const Value x = c.tensor("self");
  const auto decimals = static_cast<double>(c.integer("decimals", 0));
  if (decimals == 0) return round(x);
  const double power = std::pow(10.0, std::abs(decimals));
  return decimals < 0 ? round(x / power) * power : round(x * power) / power;
}

Value nan_to_num(Call& c) {
  const Value x = c.tensor("self");
  const double largest = largest_finite(x.dtype());
  const Value high = where(x == infinity, c.tensor("posinf", largest), x);
  const Value low = where(x == -infinity, c.tensor("neginf", -largest), high);
  const Value result = where(is_nan(x), c.tensor("nan", 0), low);
  return is_float(x.dtype()) ? result : x;
}

Value logit(Call& c) {
  Value x = floating(c.tensor("self"));
  if (const double eps = c.constant("eps", -1); eps >= 0) {
    x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x));
  }
  return log(x / (1 - x));
}

Values frexp(Call& c) {
  const Value x = floating(c.tensor("self"));
  const Value bits = bit_cast(x);
  const Value field = ops::apply(Op::shift_right, {bits, 23}) & 0xff;
  const Value ordinary = (field > 0) & (field < 0xff);
  const Value mantissa = bit_cast((bits & ~(0xff << 23)) | (126 << 23));
  return {where(ordinary, mantissa.as(x.dtype()), x), where(ordinary, field - 126, 0)};
}

void add_transcendental(Table& table) {
  table.add("aten.sqrt", unary(sqrt));
  table.add("aten.rsqrt", unary(rsqrt));
  table.add("aten.exp", unary(exp));
  table.add("aten.exp2 aten.special_exp2", unary(exp2));
  table.add("aten.expm1 aten.special_expm1", unary(expm1));
  table.add("aten.log", unary(log));
  table.add("aten.log1p aten.special_log1p", unary(log1p));
  table.add("aten.log2", float_unary([](const Value& x) { return log_base(x, 2); }));
  table.add("aten.log10", float_unary([](const Value& x) { return log_base(x, 10); }));
  table.add("aten.logit aten.special_logit", logit);
  table.add("aten.sin", unary(sin));
  table.add("aten.cos", unary(cos));
  table.add("aten.tan", unary([](const Value& x) { return sin(x) / cos(x); }));
  table.add("aten.asin aten.arcsin",
            float_unary([](const Value& x) { return atan2(x, complement(x)); }));
  table.add("aten.acos aten.arccos",
            float_unary([](const Value& x) { return atan2(complement(x), x); }));
  table.add("aten.atan aten.arctan", unary([](const Value& x) { return atan2(x, 1); }));
  table.add("aten.sinh", float_unary(sinh));
  table.add("aten.cosh", float_unary(cosh));
  table.add("aten.tanh", unary(tanh));
  table.add("aten.asinh aten.arcsinh", float_unary(asinh));
  table.add("aten.acosh aten.arccosh", float_unary(acosh));
  table.add("aten.atanh aten.arctanh", float_unary(atanh));
}

}  // namespace

void add_unary(Table& table) {
  add_transcendental(table);
  table.add("aten.abs aten.absolute", unary(abs));
  table.add("aten.neg aten.negative", unary([](const Value& x) { return -x; }));
  table.add("aten.sign aten.sgn", unary(sign));
  table.add("aten.reciprocal", unary([](const Value& x) { return 1 / x; }));
  table.add("aten.square", unary([](const Value& x) { return pow(x, 2); }));
  table.add("aten.floor", unary([](const Value& x) { return floor(x); }));
  table.add("aten.ceil", unary([](const Value& x) { return ceil(x); }));
  table.add("aten.trunc aten.fix", unary([](const Value& x) { return trunc(x); }));
  table.add("aten.round.default|decimals aten.special_round", round_to_decimals);
  table.add("aten.frac", unary([](const Value& x) { return x - trunc(x); }));
  table.add("aten.frexp.Tensor", frexp);
  table.add("aten.deg2rad", unary([](const Value& x) { return x * (pi / 180); }));
  table.add("aten.rad2deg", unary([](const Value& x) { return x * (180 / pi); }));
  table.add("aten.angle",
            float_unary([](const Value& x) { return where(is_nan(x), x, where(x < 0, pi, 0)); }));
  table.add("aten.nan_to_num", nan_to_num);
}

}  // namespace pumice::ops
