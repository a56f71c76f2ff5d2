// Elementwise functions of complex numbers, and the views between them and real ones.

#include <cmath>

#include "ops/complex/algebra.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/lower/scope.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

Complex times_i(const Complex& z) { return {-z.imag, z.real}; }
Complex over_i(const Complex& z) { return {z.imag, -z.real}; }

/// Accurate near 0, as a state space layer needs for its short steps.
Complex complex_expm1(const Complex& z) {
  return {expm1(z.real) * cos(z.imag) - 2 * square(sin(z.imag * 0.5)), complex_exp(z).imag};
}

Complex complex_log1p(const Complex& z) {
  const Complex far = complex_log(z + Complex{1});
  const Value near = log1p(z.real * (2 + z.real) + square(z.imag)) * 0.5;
  return {where(magnitude(z) < 0.5, near, far.real), atan2(z.imag, z.real + 1)};
}

/// The larger part comes from a sum, and the smaller from that, so that nothing cancels.
Complex complex_sqrt(const Complex& z) {
  const Value larger = sqrt(magnitude(z) * 0.5 + abs(z.real) * 0.5);
  const Value smaller = where(larger == 0, 0, abs(z.imag) / (2 * larger));
  return {where(z.real < 0, smaller, larger), copysign(where(z.real < 0, larger, smaller), z.imag)};
}

Complex complex_sinh(const Complex& z) {
  return {sinh(z.real) * cos(z.imag), cosh(z.real) * sin(z.imag)};
}

Complex complex_cosh(const Complex& z) {
  return {cosh(z.real) * cos(z.imag), sinh(z.real) * sin(z.imag)};
}

/// In terms of exp(-2 |x|), which cannot overflow.
Complex complex_tanh(const Complex& z) {
  const Value decay = exp(-2 * abs(z.real));
  const Value gap = -expm1(-2 * abs(z.real));
  const Value divisor = square(gap) + 4 * decay * square(cos(z.imag));
  return {copysign(gap * (1 + decay) / divisor, z.real), 2 * decay * sin(2 * z.imag) / divisor};
}

/// i times the conjugate, which turns each inverse function into its hyperbolic form.
Complex mirrored(const Complex& z) { return {z.imag, z.real}; }

// These three are Kahan's. The sign of a zero picks the side of a branch cut.
Complex complex_asin(const Complex& z) {
  const Complex below = complex_sqrt({1 - z.real, flip_sign(z.imag)});
  const Complex above = complex_sqrt({1 + z.real, z.imag});
  return {atan2(z.real, (below * above).real), asinh((conjugate(below) * above).imag)};
}

Complex complex_acos(const Complex& z) {
  const Complex below = complex_sqrt({1 - z.real, flip_sign(z.imag)});
  const Complex above = complex_sqrt({1 + z.real, z.imag});
  return {2 * atan2(below.real, above.real), asinh((conjugate(above) * below).imag)};
}

Complex complex_acosh(const Complex& z) {
  const Complex angle = complex_acos(z);
  return {abs(angle.imag), copysign(angle.real, z.imag)};
}

Complex complex_atanh(const Complex& z) {
  const Value x = abs(z.real);
  const Value distance = hypot(1 - x, z.imag);
  const Value scale = maximum(magnitude(z), 1);
  const Value across = (1 - x) / scale * (1 + x) - z.imag / scale * z.imag;
  return {copysign(log1p(4 * (x / distance) / distance) * 0.25, z.real),
          copysign(atan2(2 * abs(z.imag) / scale, across) * 0.5, z.imag)};
}

Complex complex_sin(const Complex& z) { return over_i(complex_sinh(times_i(z))); }

Complex complex_sigmoid(const Complex& z) {
  return (complex_tanh(z * Complex{0.5}) + Complex{1}) * Complex{0.5};
}

Complex complex_exp2(const Complex& z) {
  return is_real(z) ? Complex{exp2(z.real)} : complex_exp(z * Complex{std::numbers::ln2});
}

Complex complex_sinc(const Complex& z) {
  return either_of(is_origin(z), {1}, complex_sin(z * Complex{pi}) / (z * Complex{pi}));
}

Complex complex_logaddexp(const Complex& a, const Complex& b) {
  const Complex larger = either_of(a.real < b.real, b, a);
  const Complex smaller = either_of(a.real < b.real, a, b);
  return either_of(smaller.real == -infinity, larger,
                   larger + complex_log1p(complex_exp(smaller - larger)));
}

Complex complex_power(const Complex& base, const Complex& exponent) {
  constexpr int most_factors = 4;
  Complex product = base;
  for (int n = 1; n <= most_factors && is_real(exponent); ++n, product = product * base) {
    if (is_literal(exponent.real, n)) return product;
    if (is_literal(exponent.real, -n)) return Complex{1} / product;
  }
  if (is_real(exponent) && is_literal(exponent.real, 0.5)) return complex_sqrt(base);
  const Complex power = complex_exp(exponent * complex_log(base));
  const Complex at_zero = either_of(is_origin(base) & (exponent.real > 0), {0}, power);
  return either_of(is_origin(exponent), {1}, at_zero);
}

using ComplexFunction = std::function<Results(const Complex&)>;

ComplexOperator of_self(ComplexFunction function) {
  return [function = std::move(function)](Call& c, const Operator&) {
    return function(complex_operand(c, "self"));
  };
}

ComplexOperator of_both(std::function<Results(const Complex&, const Complex&)> function,
                        Call::Name second = "other") {
  return [function = std::move(function), second](Call& c, const Operator&) {
    const Complex a = complex_operand(c, "self");
    return function(a, complex_operand(c, second));
  };
}

ComplexOperator logarithm_to(double base) {
  return of_self([base](const Complex& z) { return complex_log(z) * Complex{1 / std::log(base)}; });
}

/// The argument `name`, times the argument `factor` if there is one.
Complex scaled_operand(Call& c, Call::Name name, Call::Name factor = "alpha") {
  const Complex z = complex_operand(c, name);
  return c.has(factor) ? z * complex_operand(c, factor) : z;
}

Value are_equal(const Complex& a, const Complex& b) {
  return (a.real == b.real) & (a.imag == b.imag);
}

Value has_infinity(const Complex& z) { return is_inf(z.real) | is_inf(z.imag); }
Value has_nan(const Complex& z) { return is_nan(z.real) | is_nan(z.imag); }

Results are_close(Call& c, const Operator&) {
  const Complex a = complex_operand(c, "self");
  const Complex b = complex_operand(c, "other");
  const Value gap = magnitude(a - b);
  const Value allowed = c.tensor("atol", 1e-8) + magnitude(b) * c.tensor("rtol", 1e-5);
  const Value close = are_equal(a, b) | (~is_inf(gap) & (gap <= allowed));
  return c.flag("equal_nan", false) ? close | (has_nan(a) & has_nan(b)) : close;
}

void add_complex_arithmetic(Table& table) {
  table.add_complex("aten.add", [](Call& c, const Operator&) {
    return complex_operand(c, "self") + scaled_operand(c, "other");
  });
  table.add_complex("aten.sub aten.subtract", [](Call& c, const Operator&) {
    return complex_operand(c, "self") - scaled_operand(c, "other");
  });
  table.add_complex("aten.rsub", [](Call& c, const Operator&) {
    return complex_operand(c, "other") - scaled_operand(c, "self");
  });
  table.add_complex("aten.addcmul", [](Call& c, const Operator&) {
    return complex_operand(c, "self") +
           scaled_operand(c, "tensor1", "value") * complex_operand(c, "tensor2");
  });
  table.add_complex("aten.addcdiv", [](Call& c, const Operator&) {
    return complex_operand(c, "self") +
           scaled_operand(c, "tensor1", "value") / complex_operand(c, "tensor2");
  });
  table.add_complex("aten.lerp", [](Call& c, const Operator&) {
    const Complex start = complex_operand(c, "self");
    return start + (complex_operand(c, "end") - start) * complex_operand(c, "weight");
  });
  table.add_complex("aten.mul aten.multiply", of_both(std::multiplies()));
  table.add_complex("aten.div aten.divide aten.true_divide", of_both(std::divides()));
  table.add_complex("aten.pow", of_both(complex_power, "exponent"));
  table.add_complex("aten.neg aten.negative", of_self(std::negate()));
  table.add_complex("aten.square", of_self([](auto& z) { return z * z; }));
  table.add_complex("aten.reciprocal", of_self([](auto& z) { return Complex{1} / z; }));
  table.add_complex("aten.abs aten.absolute", of_self(magnitude));
  table.add_complex("aten.angle", of_self([](auto& z) { return atan2(z.imag, z.real); }));
  table.add_complex("aten.sgn", of_self(direction_of));
  table.add_complex("aten.ldexp", of_both([](auto& a, auto& b) { return a * complex_exp2(b); }));
  table.add_complex("aten.float_power", [](Call& c, const Operator&) {
    const Complex power = complex_power(complex_operand(c, "self"), complex_operand(c, "exponent"));
    return Complex{power.real.to(DType::float64), power.imag.to(DType::float64)};
  });
}

void add_complex_inverses(Table& table) {
  table.add_complex("aten.asin aten.arcsin", of_self(complex_asin));
  table.add_complex("aten.acos aten.arccos", of_self(complex_acos));
  table.add_complex("aten.acosh aten.arccosh", of_self(complex_acosh));
  table.add_complex("aten.atanh aten.arctanh", of_self(complex_atanh));
  table.add_complex("aten.asinh aten.arcsinh",
                    of_self([](auto& z) { return mirrored(complex_asin(mirrored(z))); }));
  table.add_complex("aten.atan aten.arctan",
                    of_self([](auto& z) { return mirrored(complex_atanh(mirrored(z))); }));
}

void add_complex_transcendentals(Table& table) {
  table.add_complex("aten.exp", of_self(complex_exp));
  table.add_complex("aten.log", of_self(complex_log));
  table.add_complex("aten.log2", logarithm_to(2));
  table.add_complex("aten.log10", logarithm_to(10));
  table.add_complex("aten.expm1", of_self(complex_expm1));
  table.add_complex("aten.sqrt", of_self(complex_sqrt));
  table.add_complex("aten.rsqrt", of_self([](auto& z) { return Complex{1} / complex_sqrt(z); }));
  table.add_complex("aten.sinh", of_self(complex_sinh));
  table.add_complex("aten.cosh", of_self(complex_cosh));
  table.add_complex("aten.tanh", of_self(complex_tanh));
  table.add_complex("aten.sin", of_self(complex_sin));
  table.add_complex("aten.cos", of_self([](auto& z) { return complex_cosh(times_i(z)); }));
  table.add_complex("aten.tan", of_self([](auto& z) { return over_i(complex_tanh(times_i(z))); }));
  table.add_complex("aten.sigmoid", of_self(complex_sigmoid));
  table.add_complex("aten.silu", of_self([](auto& z) { return z * complex_sigmoid(z); }));
  table.add_complex("aten.exp2", of_self(complex_exp2));
  table.add_complex("aten.log1p", of_self(complex_log1p));
  table.add_complex("aten.sinc", of_self(complex_sinc));
  table.add_complex("aten.logaddexp", of_both(complex_logaddexp));
}

void add_complex_tests(Table& table) {
  table.add_complex("aten.eq", of_both(are_equal));
  table.add_complex("aten.ne aten.not_equal",
                    of_both([](auto& a, auto& b) { return ~are_equal(a, b); }));
  table.add_complex("aten.isclose", are_close);
  table.add_complex("aten.isnan", of_self(has_nan));
  table.add_complex("aten.isinf", of_self(has_infinity));
  table.add_complex("aten.isfinite",
                    of_self([](auto& z) { return ~(has_nan(z) | has_infinity(z)); }));
  table.add_complex("aten.isreal", of_self([](auto& z) { return z.imag == 0; }));
}

Shape pairs_shape(Call& c) {
  const Value real = complex_operand(c, "self").real;
  return inserted(real.shape(), real.rank(), 2);
}

ComplexOperator part_view(int which) {
  return [which](Call& c, const Operator&) {
    const Shape shape = pairs_shape(c);
    return select_view(shape, static_cast<int>(shape.size()) - 1, which);
  };
}

View view_as_complex(Call& c) {
  const Value x = c.tensor("self");
  c.require(equal(x.size(-1), 2), "the last size is {}, and not 2", {x.size(-1)});
  if (x.dtype() != DType::float32 && x.dtype() != DType::float64) {
    fail<UnsupportedError>("complex numbers of {} are not supported", name_of(x.dtype()));
  }
  View view = reshape_view(x.shape(), replaced(x.shape(), x.rank() - 1, 2));
  view.is_complex = true;
  return view;
}

Results needs_complex(Call&) { fail<FormatError>("it needs a complex tensor"); }

void add_complex_parts(Table& table) {
  table.add("aten.complex", [](Call& c) { return Complex{c.tensor("real"), c.tensor("imag")}; });
  table.add("aten.polar", [](Call& c) { return polar(c.tensor("abs"), c.tensor("angle")); });
  table.add("aten.conj_physical aten._conj_physical", [](Call& c) { return c.tensor("self"); });
  table.add_complex("aten.conj_physical aten._conj_physical", of_self(conjugate));

  table.add_view("aten.view_as_complex", view_as_complex);
  table.add_view("aten.view_as_real aten.imag", needs_complex);
  table.add_complex("aten.view_as_real",
                    [](Call& c, const Operator&) { return identity_view(pairs_shape(c)); });
  table.add_complex("aten.real", part_view(0));
  table.add_complex("aten.imag", part_view(1));
}

}  // namespace

void add_complex_functions(Table& table) {
  add_complex_parts(table);
  add_complex_arithmetic(table);
  add_complex_transcendentals(table);
  add_complex_inverses(table);
  add_complex_tests(table);
}

}  // namespace pumice::ops
