#include "ops/elementwise/math.hpp"

namespace pumice::ops {
namespace {

Value rounded(Op op, const Value& x) { return is_float(x.dtype()) ? ops::apply(op, {x}) : x; }

/// 2^n for a whole float n in [-126, 127].
Value power_of_two(const Value& n) { return bit_cast((n.to(DType::int32) + 127) * (1 << 23)); }

}  // namespace

Value abs(const Value& x) { return ops::apply(Op::abs, {x}); }
Value floor(const Value& x) { return rounded(Op::floor, x); }
Value ceil(const Value& x) { return rounded(Op::ceil, x); }
Value trunc(const Value& x) { return rounded(Op::trunc, x); }
Value round(const Value& x) { return rounded(Op::round, x); }
Value sqrt(const Value& x) { return ops::apply(Op::sqrt, {x}); }
Value rsqrt(const Value& x) { return ops::apply(Op::rsqrt, {x}); }
Value exp(const Value& x) { return ops::apply(Op::exp, {x}); }
Value expm1(const Value& x) { return ops::apply(Op::expm1, {x}); }
Value log(const Value& x) { return ops::apply(Op::log, {x}); }
Value log1p(const Value& x) { return ops::apply(Op::log1p, {x}); }
Value sin(const Value& x) { return ops::apply(Op::sin, {x}); }
Value cos(const Value& x) { return ops::apply(Op::cos, {x}); }
Value tanh(const Value& x) { return ops::apply(Op::tanh, {x}); }
Value sigmoid(const Value& x) { return ops::apply(Op::sigmoid, {x}); }
Value erf(const Value& x) { return ops::apply(Op::erf, {x}); }
Value erfc(const Value& x) { return ops::apply(Op::erfc, {x}); }
Value atan2(const Value& y, const Value& x) { return ops::apply(Op::atan2, {y, x}); }

Value sinh(const Value& x) {
  const Value a = abs(x);
  const Value e = expm1(a);
  // exp(a) overflows before the result does.
  const Value root = exp(a * 0.5);
  return copysign(where(a < 20, (e + e / (e + 1)) * 0.5, root * 0.5 * root), x);
}

Value cosh(const Value& x) {
  const Value a = abs(x);
  const Value root = exp(a * 0.5);
  return where(a < 20, (exp(a) + exp(-a)) * 0.5, root * 0.5 * root);
}

Value asinh(const Value& x) {
  const Value a = abs(x);
  const Value near = log1p(a + a * a / (1 + sqrt(1 + a * a)));
  return copysign(where(a > swamps_one, log(a) + std::numbers::ln2, near), x);
}

Value hypot(const Value& a, const Value& b) {
  const Value large = maximum(abs(a), abs(b));
  const Value length = large * sqrt(1 + square(minimum(abs(a), abs(b)) / large));
  return where(is_inf(a) | is_inf(b), infinity, where(large == 0, 0, length));
}

Value is_nan(const Value& x) {
  if (is_float(x.dtype())) return ops::apply(Op::is_nan, {x});
  return {x.call(), x.shape(), DType::boolean, false};
}

Value is_inf(const Value& x) { return is_float(x.dtype()) ? abs(x) == infinity : is_nan(x); }
Value sign_bit(const Value& x) {
  return is_float(x.dtype()) ? ops::apply(Op::sign_bit, {x}) : x < 0;
}

Value bit_cast(const Value& x) {
  const DType dtype = is_float(x.dtype()) ? DType::int32 : DType::float32;
  return {x.call(), x.shape(), dtype, bitcast(x.term())};
}

// Through the bits, because drivers need not keep the sign of a zero that they negate.
Value copysign(const Value& magnitude, const Value& sign) {
  constexpr int rest = std::numeric_limits<int32_t>::max();
  const Value bits = (bit_cast(floating(magnitude)) & rest) | (bit_cast(floating(sign)) & ~rest);
  return bit_cast(bits).as(result_type({floating(magnitude), sign}));
}

Value flip_sign(const Value& x) {
  return bit_cast(bit_cast(x) ^ std::numeric_limits<int32_t>::min()).as(x.dtype());
}

Value square(const Value& x) { return x * x; }

Value pow(const Value& base, const Value& exponent) {
  const Value x = base.as(result_type({base, exponent}));
  if (is_literal(exponent, 1)) return x;
  if (is_literal(exponent, 2)) return x * x;
  if (is_literal(exponent, 3)) return x * x * x;
  if (is_float(x.dtype())) {
    if (is_literal(exponent, 0.5)) return sqrt(x);
    if (is_literal(exponent, -0.5)) return rsqrt(x);
    if (is_literal(exponent, -1)) return 1 / x;
    if (is_literal(exponent, -2)) return 1 / (x * x);
    if (is_literal(base, 2)) return exp2(exponent.as(x.dtype()));
  }
  return ops::apply(Op::pow, {base, exponent});
}

Value exp2(const Value& x) {
  // Two factors reach the exponents that one float cannot.
  const Value bounded = clamp(floating(x), -200, 200);
  const Value whole = round(bounded);
  const Value half = floor(whole * 0.5);
  const Value power = exp((bounded - whole) * std::numbers::ln2) * power_of_two(half);
  return (power * power_of_two(whole - half)).as(bounded.dtype());
}

Value xlogy(const Value& x, const Value& y) { return where((x == 0) & ~is_nan(y), 0, x * log(y)); }
Value log_sigmoid(const Value& x) { return minimum(x, 0) - log1p(exp(-abs(x))); }
Value relu(const Value& x) { return maximum(x, 0); }

Value scaled(const Value& x, const Value& factor) { return is_literal(factor, 1) ? x : x * factor; }

bool is_literal(const Value& x, double value) {
  const Term& term = x.term();
  if (!x.is_number() || term.op() != Op::constant) return false;
  return (is_float(x.dtype()) ? term.real() : static_cast<double>(term.integer())) == value;
}

double largest_finite(DType dtype) {
  if (dtype == DType::float16) return half_max;
  return dtype == DType::bfloat16 ? bfloat_to_float(0x7f7f) : std::numeric_limits<float>::max();
}

int significant_bits(DType dtype) {
  if (dtype == DType::float16) return 11;
  return dtype == DType::bfloat16 ? 8 : std::numeric_limits<float>::digits;
}

Value unless_fault(Call& call, const Value& x, const Value& bad, std::string_view message) {
  const int fault = call.fault(message);
  return elementwise({x, bad}, x.dtype(), [&](const Terms& t) {
    return select(check(t[1], 0, 1, fault), Term::constant(0, x.dtype()), t[0]);
  });
}

Operator unary(std::function<Value(const Value&)> function) {
  return [function = std::move(function)](Call& c) { return function(c.tensor("self")); };
}

Operator float_unary(std::function<Value(const Value&)> function) {
  return unary([function = std::move(function)](const Value& x) {
    return function(floating(x)).as(floating(x).dtype());
  });
}

Operator binary(std::function<Value(const Value&, const Value&)> function) {
  return [function = std::move(function)](Call& c) {
    const Value a = c.tensor("self");
    return function(a, c.tensor("other"));
  };
}

Operator float_binary(std::function<Value(const Value&, const Value&)> function) {
  return binary([function = std::move(function)](const Value& a, const Value& b) {
    const DType common = result_type({a, b});
    const DType dtype = is_float(common) ? common : DType::float32;
    return function(a.as(dtype), b.as(dtype)).as(dtype);
  });
}

}  // namespace pumice::ops
