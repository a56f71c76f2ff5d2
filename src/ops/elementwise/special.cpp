#include <cmath>

#include "ops/elementwise/math.hpp"

// Special functions, composed from the elementary ones to about float32's precision.
namespace pumice::ops {
namespace {

/// Coefficients run from the constant term up.
Value polynomial(const Value& x, const std::vector<double>& coefficients) {
  Value sum = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = sum * x + coefficients[i];
  return sum;
}

/// pi * x modulo pi. The whole part of x goes first, as the product would round its fraction away.
Value reduced_angle(const Value& x) { return (x - round(x)) * pi; }

/// The gamma functions use their asymptotic series from here on, and a recurrence to get here.
constexpr int asymptotic = 6;

Value lgamma(const Value& x) {
  const Value positive = where(x < 0, 1 - x, x);
  const Value near = positive < asymptotic;
  Value product = positive;
  for (int k = 1; k < asymptotic; ++k) product = product * (positive + k);
  const Value z = where(near, positive + asymptotic, positive);
  const Value series = polynomial(1 / (z * z), {1.0 / 12, -1.0 / 360, 1.0 / 1260}) / z;
  const Value stirling = (z - 0.5) * (log(z) - 1) + (0.5 * std::log(2 * pi) - 0.5) + series;
  const Value at_root = (positive == 1) | (positive == 2);
  const Value direct = where(at_root, 0, stirling - where(near, log(product), 0));
  const Value reflected = std::log(pi) - log(abs(sin(reduced_angle(x)))) - direct;
  return where(is_inf(x), infinity, where(x < 0, reflected, direct));
}

/// The n-th derivative of pi * cot(pi * x), which is a polynomial in the cotangent.
Value cotangent_derivative(int n, const Value& x) {
  std::vector<double> coefficients = {0, pi};
  for (int order = 0; order < n; ++order) {
    std::vector<double> next(coefficients.size() + 1);
    for (size_t k = 1; k < coefficients.size(); ++k) {
      const double slope = -pi * static_cast<double>(k) * coefficients[k];
      next[k - 1] += slope;
      next[k + 1] += slope;
    }
    coefficients = std::move(next);
  }
  const Value angle = reduced_angle(x);
  return polynomial(cos(angle) / sin(angle), coefficients);
}

/// (-1)^(n + 1) times the n-th derivative of the digamma function, for x > 0.
Value unsigned_polygamma(int n, const Value& x) {
  const auto power = [](const Value& base, int exponent) {
    Value product = 1;
    for (int k = 0; k < exponent; ++k) product = scaled(base, product);
    return product;
  };
  const double factorial = std::tgamma(n + 1);
  const int steps = asymptotic + n;
  Value sum = 0;
  for (int k = steps; k-- > 0;) sum = sum + factorial * power(1 / (x + k), n + 1);

  std::vector<double> series = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30};
  for (int k = 1; k <= 4; ++k) series[k - 1] *= std::tgamma(2 * k + n) / std::tgamma(2 * k + 1);
  const Value r = 1 / (x + steps);
  const Value leading = n == 0 ? -log(x + steps) : factorial / n * power(r, n);
  return sum + (leading + power(r, n + 1) * (factorial / 2 + r * polynomial(r * r, series)));
}

Value polygamma(int64_t order, const Value& x) {
  if (order < 0 || order > 12) fail<UnsupportedError>("the order must be from 0 to 12");
  const int n = static_cast<int>(order);
  const double sign = n % 2 == 0 ? -1 : 1;
  const Value direct = unsigned_polygamma(n, where(x < 0, 1 - x, x));
  const Value pole = n == 0 ? not_a_number : sign * infinity;
  const Value reflected = where(x == floor(x), pole, -direct - cotangent_derivative(n, x));
  return where(x < 0, reflected, where((x == 0) & (n == 0), copysign(infinity, -x), sign * direct));
}

Value mvlgamma(Call& c) {
  const Value x = floating(c.tensor("self"));
  const int64_t p = c.integer("p");
  if (p < 1 || p > 64) fail<UnsupportedError>("p must be from 1 to 64");
  Value sum = static_cast<double>(p * (p - 1)) / 4 * std::log(pi);
  for (int k = 0; k < p; ++k) sum = sum + lgamma(x - 0.5 * k);
  return sum;
}

/// Winitzki's closed form, good to 2e-3, then two steps of Halley's method.
Value erfinv(const Value& y) {
  constexpr double k = 0.147;
  const Value a = abs(y);
  const Value w = -(log1p(-a) + log1p(a));
  const Value b = 2 / (pi * k) - w * 0.5;
  Value x = where(a < 0.1, a * (std::sqrt(pi) / 2), sqrt(sqrt(b * b + w / k) - b));
  for (int step = 0; step < 2; ++step) {
    const Value error = where(a < 0.5, erf(x) - a, (1 - a) - erfc(x));
    const Value newton = error * exp(x * x) * (std::sqrt(pi) / 2);
    x = x - newton / (1 + x * newton);
  }
  return copysign(where(a == 1, infinity, x), y);
}

/// The power series, and from 10 on the asymptotic one.
Value bessel_i0(const Value& x) {
  std::vector<double> near = {1};
  for (int k = 1; k <= 18; ++k) near.push_back(near.back() / (k * k));
  std::vector<double> far = {1 / std::sqrt(2 * pi)};
  for (int k = 1; k <= 9; ++k) far.push_back(far.back() * (2 * k - 1) * (2 * k - 1) / (8 * k));
  const Value a = abs(x);
  return where(a < 10, polynomial(a * a * 0.25, near), exp(a) * polynomial(1 / a, far) * rsqrt(a));
}

Value sinc(const Value& x) {
  const Value odd = ops::apply(Op::fmod, {round(x), 2}) != 0;
  return where(x == 0, 1, where(odd, -1, 1) * sin(reduced_angle(x)) / (x * pi));
}

}  // namespace

void add_special(Table& table) {
  table.add("aten.erf aten.special_erf", unary(erf));
  table.add("aten.erfc aten.special_erfc", unary(erfc));
  table.add("aten.erfinv aten.special_erfinv", float_unary(erfinv));
  table.add("aten.special_ndtr",
            unary([](const Value& x) { return erfc(x * -std::sqrt(0.5)) * 0.5; }));
  table.add("aten.special_entr",
            float_unary([](const Value& x) { return where(x < 0, -infinity, -xlogy(x, x)); }));
  table.add("aten.lgamma aten.special_gammaln", float_unary(lgamma));
  table.add("aten.mvlgamma aten.special_multigammaln", mvlgamma);
  table.add("aten.digamma aten.special_digamma aten.special_psi",
            float_unary([](const Value& x) { return polygamma(0, x); }));
  table.add("aten.polygamma aten.special_polygamma", [](Call& c) {
    const Value x = floating(c.tensor("self"));
    return polygamma(c.integer("n"), x).as(x.dtype());
  });
  table.add("aten.i0 aten.special_i0", float_unary(bessel_i0));
  table.add("aten.sinc aten.special_sinc", float_unary(sinc));
}

}  // namespace pumice::ops
