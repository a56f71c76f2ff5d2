#include "ops/complex/algebra.hpp"

#include "ops/elementwise/math.hpp"

namespace pumice::ops {

bool is_real(const Complex& z) { return z.imag.dtype() == DType::int64 && is_literal(z.imag, 0); }

Complex operator+(const Complex& a, const Complex& b) { return {a.real + b.real, a.imag + b.imag}; }
Complex operator-(const Complex& a, const Complex& b) { return {a.real - b.real, a.imag - b.imag}; }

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

Complex each_part(const Complex& z, const std::function<Value(const Value&)>& function) {
  return is_real(z) ? Complex{function(z.real)} : Complex{function(z.real), function(z.imag)};
}

}  // namespace pumice::ops
