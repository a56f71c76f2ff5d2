#include "ops/complex/algebra.hpp"

#include "ops/elementwise/math.hpp"

namespace pumice::ops {

bool is_real(const Complex& z) { return z.imag.dtype() == DType::int64 && is_literal(z.imag, 0); }

Complex operator+(const Complex& a, const Complex& b) {
  if (is_real(a) && is_real(b)) return {a.real + b.real};
  return {a.real + b.real, a.imag + b.imag};
}

Complex operator-(const Complex& a, const Complex& b) {
  if (is_real(a) && is_real(b)) return {a.real - b.real};
  return {a.real - b.real, a.imag - b.imag};
}

Complex operator-(const Complex& z) {
  return each_part(z, [](const Value& x) { return -x; });
}

Complex operator*(const Complex& a, const Complex& b) {
  if (is_real(b)) return each_part(a, [&](const Value& x) { return x * b.real; });
  if (is_real(a)) return b * a;
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

Complex operator/(const Complex& a, const Complex& b) {
  if (is_real(b)) return each_part(a, [&](const Value& x) { return x / b.real; });
  // The divisor is scaled first, or its square could leave the range of floats.
  const Value scale = maximum(abs(b.real), abs(b.imag));
  const Complex unit = b / Complex{scale};
  const Complex quotient =
      a * conjugate(unit) / Complex{square(unit.real) + square(unit.imag)} / Complex{scale};
  return {where(scale == 0, a.real / scale, quotient.real),
          where(scale == 0, a.imag / scale, quotient.imag)};
}

Complex conjugate(const Complex& z) { return is_real(z) ? z : Complex{z.real, flip_sign(z.imag)}; }

Value magnitude(const Complex& z) { return is_real(z) ? abs(z.real) : hypot(z.real, z.imag); }

Value squared_magnitude(const Complex& z) {
  return is_real(z) ? square(z.real) : square(z.real) + square(z.imag);
}

Value is_origin(const Complex& z) {
  return is_real(z) ? z.real == 0 : (z.real == 0) & (z.imag == 0);
}

Complex direction_of(const Complex& z) {
  if (is_real(z)) return {where(z.real > 0, 1.0, where(z.real < 0, -1.0, 0.0))};
  return either_of(is_origin(z), {0}, z / Complex{magnitude(z)});
}

Complex polar(const Value& size, const Value& angle) {
  return {size * cos(angle), size * sin(angle)};
}

Complex complex_exp(const Complex& z) {
  // An infinite size times the sine of 0 would be NaN.
  return either_of(z.imag == 0, {exp(z.real), z.imag}, polar(exp(z.real), z.imag));
}

Complex complex_log(const Complex& z) { return {log(magnitude(z)), atan2(z.imag, z.real)}; }

Complex either_of(const Value& condition, const Complex& a, const Complex& b) {
  if (is_real(a) && is_real(b)) return {where(condition, a.real, b.real)};
  return {where(condition, a.real, b.real), where(condition, a.imag, b.imag)};
}

Complex each_part(const Complex& z, const std::function<Value(const Value&)>& function) {
  return is_real(z) ? Complex{function(z.real)} : Complex{function(z.real), function(z.imag)};
}

Complex sum(Call& call, const Complex& z, const Axes& axes) {
  return each_part(z, [&](const Value& x) { return sum(call, x, axes); });
}

Complex product(Call& call, const Complex& z, const Axes& axes) {
  const DType dtype = z.real.dtype();
  if (is_real(z)) return {reduce_over(call, Op::mul, z.real, axes, dtype)};
  call.keep_digits();
  return polar(reduce_over(call, Op::mul, magnitude(z), axes, dtype),
               sum(call, atan2(z.imag, z.real), axes));
}

}  // namespace pumice::ops
