// The gamma function and its kin.

#include <cmath>

#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"
#include "ops/special/series.hpp"

namespace pumice::ops {
namespace {

/// The gamma functions use their asymptotic series from here on, and a recurrence to get here.
constexpr int asymptotic = 6;

/// What Stirling's formula lacks of log Γ(z).
Value stirling_remainder(const Value& z) {
  return polynomial(1 / (z * z), {1.0 / 12, -1.0 / 360, 1.0 / 1260}) / z;
}

Value lgamma(const Value& x) {
  const Value positive = where(x < 0, 1 - x, x);
  const Value near = positive < asymptotic;
  Value product = positive;
  for (int k = 1; k < asymptotic; ++k) product = product * (positive + k);
  const Value z = where(near, positive + asymptotic, positive);
  const Value series = stirling_remainder(z);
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

/// d - log(1 + d) at d = x / a - 1, without cancelling near 0 or -1.
Value log_deficit(const Value& a, const Value& x) {
  const Value d = (x - a) / a;
  std::vector<double> series;
  for (int k = 2; k < 12; ++k) series.push_back(1.0 / k);
  return where(abs(d) < 0.2, d * d * polynomial(-d, series), d - log(x / a));
}

/// P(a, x) where `is_lower` holds, by its series, and elsewhere Q by its continued fraction. Both
/// are summed from their ends.
Value gamma_tail_by_terms(const Value& a, const Value& x, const Value& is_lower) {
  constexpr int terms = 48;
  Value rest = 0;
  for (int k = terms; k > 0; --k) {
    rest = where(is_lower, x * (1 + rest), k * (k - a)) /
           where(is_lower, a + k, (x - a) + (2 * k + 1) - rest);
  }
  // x^a exp(-x) / Γ(a + 1)
  const Value weight =
      where(a < asymptotic, exp(a * log(x) - x - lgamma(a + 1)),
            exp(-a * log_deficit(a, x) - stirling_remainder(a)) * rsqrt(2 * pi * a));
  return weight * where(is_lower, 1 + rest, a / ((x - a) + 1 - rest));
}

/// The same for a large `a`, by Temme's uniform expansion.
Value gamma_tail_by_expansion(const Value& a, const Value& x, const Value& is_lower) {
  const Value deficit = log_deficit(a, x);
  const Value eta = copysign(sqrt(2 * deficit), x - a);
  const Value near = polynomial(eta, {-1.0 / 3, 1.0 / 12, -2.0 / 135, 1.0 / 864, 1.0 / 2835}) +
                     polynomial(eta, {-1.0 / 540, -1.0 / 288, 1.0 / 378}) / a;
  const Value d = (x - a) / a;
  const Value far =
      1 / d - 1 / eta + (1 / (eta * eta * eta) - polynomial(1 / d, {0, 1.0 / 12, 1, 1})) / a;
  const Value correction = where(abs(eta) < 0.3, near, far) * exp(-a * deficit) * rsqrt(2 * pi * a);
  const Value sign = where(is_lower, -1.0, 1.0);
  return erfc(sign * eta * sqrt(a * 0.5)) * 0.5 + sign * correction;
}

/// The regularised P(a, x), or Q = 1 - P.
Operator incomplete_gamma(bool gives_lower) {
  return float_binary([gives_lower](const Value& a, const Value& x) {
    const Value is_lower = x - a < 1;
    const Value inside =
        where(a < 60, gamma_tail_by_terms(a, x, is_lower), gamma_tail_by_expansion(a, x, is_lower));
    const Value at_edge = (a == 0) | (x == 0) | is_inf(a) | is_inf(x);
    const Value tail = where(at_edge, 0, inside);
    const Value is_wanted = where(at_edge, (x == 0) | is_inf(a), is_lower) == gives_lower;
    const Value is_undefined = (a < 0) | (x < 0) | ((a == 0) & ~(x > 0)) | (is_inf(a) & is_inf(x));
    return where(is_undefined, not_a_number, where(is_wanted, tail, 1 - tail));
  });
}

/// Hurwitz's zeta function for q > 0: some terms, and the rest by Euler and Maclaurin's formula.
Value zeta_of_positive(Call& c, const Value& s, const Value& q) {
  constexpr int terms = 9;
  const Value k = c.generate(inserted(Shape(q.rank(), 1), 0, terms), DType::float32,
                             [](const Index& i) { return Term::index(i[0]); });
  const Value w = q + terms;
  Value rest = w / (s - 1) + 0.5;
  Value derivative = s / w;
  int order = 1;
  for (const double divisor : {12, -720, 30240, -1209600}) {
    rest = rest + derivative / divisor;
    derivative = derivative * ((s + order) / w) * ((s + order + 1) / w);
    order += 2;
  }
  const Value power = pow(w, -s);
  return sum(c, pow(q + k, -s), {{0}}) + where(power == 0, 0, power * rest);
}

Value zeta(const Value& first, const Value& second) {
  Call& c = *first.call();
  c.keep_digits();
  const Shape shape = broadcast_shapes(c, first.shape(), second.shape());
  const Value s = expand(c, first.as(DType::float32), shape);
  const Value q = expand(c, second.as(DType::float32), shape);
  // The terms of a negative base, mirrored, are the difference of two more such sums.
  const Value fraction = q - floor(q);
  const Value starts = stack(c, {where(q < 0, fraction, q), ceil(q) - q, 1 - q}, 0);
  const Value sums = c.store(zeta_of_positive(c, s, starts));
  const auto part = [&](int which) { return read(select_view(sums.shape(), 0, which), sums); };
  const Value sign = where(floor(s * 0.5) * 2 == s, 1.0, -1.0);
  const Value negative =
      where(s == floor(s), part(0) + sign * part(1) - sign * part(2), not_a_number);
  const Value regular = where(q > 0, part(0), where(fraction == 0, infinity, negative));
  return where(s == 1, infinity, where(s < 1, not_a_number, regular));
}

}  // namespace

void add_gamma(Table& table) {
  table.add("aten.lgamma aten.special_gammaln", float_unary(lgamma));
  table.add("aten.mvlgamma aten.special_multigammaln", mvlgamma);
  table.add("aten.digamma aten.special_digamma aten.special_psi",
            float_unary([](const Value& x) { return polygamma(0, x); }));
  table.add("aten.polygamma aten.special_polygamma", [](Call& c) {
    const Value x = floating(c.tensor("self"));
    return polygamma(c.integer("n"), x).as(x.dtype());
  });
  table.add("aten.igamma aten.special_gammainc", incomplete_gamma(true));
  table.add("aten.igammac aten.special_gammaincc", incomplete_gamma(false));
  table.add("aten.special_zeta.default|self_scalar|other_scalar", float_binary(zeta));
}

}  // namespace pumice::ops
