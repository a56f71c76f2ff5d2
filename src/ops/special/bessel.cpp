// Bessel functions of the orders 0 and 1, and Airy's: power series near 0, and Hankel's expansions
// far from it.

#include <cmath>

#include "ops/special/series.hpp"

namespace pumice::ops {
namespace {

using Coefficients = std::vector<double>;

/// Of the series in t = ±x² / 4 that gives I and J, but for a factor (x / 2)^order.
Coefficients first_kind_series(int order, int count) {
  Coefficients series = {1};
  for (int k = 1; k < count; ++k) series.push_back(series.back() / (k * (k + order)));
  return series;
}

/// The same with two digammas in each term, which K and Y need beside their logarithm.
Coefficients second_kind_series(int order, int count) {
  Coefficients series = first_kind_series(order, count);
  double digammas = order - 2 * std::numbers::egamma;
  for (int k = 0; k < count; ++k) {
    series[k] *= digammas;
    digammas += 1.0 / (k + 1) + 1.0 / (k + order + 1);
  }
  return series;
}

/// Of the asymptotic series in 1 / x.
Coefficients hankel_series(double order) {
  Coefficients series = {1};
  for (int k = 1; k < 10; ++k) {
    series.push_back(series.back() * (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k));
  }
  return series;
}

double sum_at(double x, const Coefficients& series) {
  double sum = 0;
  for (size_t k = series.size(); k-- > 0;) sum = sum * x + series[k];
  return sum;
}

Value half_power(const Value& x, int order) { return order == 0 ? Value(1) : x * 0.5; }

/// J and Y are Hankel's from here on.
constexpr double hankel_start = 8;

/// A series at -x² / 4. Term by term, it would cancel too many of float32's digits.
Value alternating(const Value& x, const Coefficients& series) {
  return interpolated(x * x * -0.25, hankel_start * hankel_start * -0.25, 0, 12,
                      [&](double t) { return sum_at(t, series); });
}

/// Hankel's wave that is about cos(x - phase). The phase is not subtracted, which would round x.
Value hankel_wave(const Value& x, double order, double phase) {
  const Coefficients series = hankel_series(order);
  Coefficients parts[2];
  for (size_t k = 0; k < series.size(); ++k) parts[k % 2].push_back(series[k]);
  const Value p = polynomial(-1 / (x * x), parts[0]);
  const Value q = polynomial(-1 / (x * x), parts[1]) / x;
  return (p * std::cos(phase) + q * std::sin(phase)) * cos(x) +
         (p * std::sin(phase) - q * std::cos(phase)) * sin(x);
}

Value far_bessel(const Value& x, int order, double phase) {
  return hankel_wave(x, order, phase + order * pi / 2) * rsqrt(x) * std::sqrt(2 / pi);
}

Value near_bessel_j(const Value& x, int order) {
  return scaled(alternating(x, first_kind_series(order, 30)), half_power(x, order));
}

Value with_parity(const Value& y, const Value& x, int order) {
  return order == 0 ? y : where(x < 0, -y, y);
}

Value bessel_j(const Value& x, int order) {
  return where(abs(x) < hankel_start, near_bessel_j(x, order),
               with_parity(far_bessel(abs(x), order, pi / 4), x, order));
}

Value bessel_y(const Value& x, int order) {
  Value near = 2 * log(x * 0.5) * near_bessel_j(x, order) -
               scaled(alternating(x, second_kind_series(order, 30)), half_power(x, order));
  if (order == 1) near = near - 2 / x;
  return where(x == 0, -infinity,
               where(x < hankel_start, near / pi, far_bessel(x, order, 3 * pi / 4)));
}

Value near_bessel_i(const Value& x, int order, int count) {
  return scaled(polynomial(x * x * 0.25, first_kind_series(order, count)), half_power(x, order));
}

/// The scaled form is exp(-|x|) times the plain one.
template <bool is_scaled>
Value bessel_i(const Value& x, int order) {
  const Value a = abs(x);
  const Value near = near_bessel_i(x, order, 19);
  const Value far = with_parity(
      polynomial(-1 / a, hankel_series(order)) * rsqrt(a) / std::sqrt(2 * pi), x, order);
  return is_scaled ? where(a < 10, near * exp(-a), far) : where(a < 10, near, exp(a) * far);
}

/// exp(x) K(x) for x >= 2. The host integrates exp(x - x cosh u) cosh(order u) by trapezoids.
Value far_bessel_k(const Value& x, double order) {
  return rsqrt(x) * interpolated(1 / x, 0, 0.5, 10, [order](double inverse) {
           constexpr double step = 0.2;
           double sum = 0.5;
           for (int k = 1; k < 50; ++k) {
             const double u = k * step * std::sqrt(inverse);
             sum += std::exp((1 - std::cosh(u)) / inverse) * std::cosh(order * u);
           }
           return sum * step;
         });
}

/// The scaled form is exp(x) times the plain one.
template <bool is_scaled>
Value bessel_k(const Value& x, int order) {
  const Value series = polynomial(x * x * 0.25, second_kind_series(order, 8));
  Value near =
      scaled(series, half_power(x, order)) * 0.5 - log(x * 0.5) * near_bessel_i(x, order, 8);
  if (order == 1) near = 1 / x - near;
  const Value far = far_bessel_k(x, order);
  return where(x == 0, infinity,
               is_scaled ? where(x < 2, near * exp(x), far) : where(x < 2, near, far * exp(-x)));
}

Value airy_ai(const Value& x) {
  constexpr double low = -5.5;
  constexpr double high = 2.1;
  // From Ai'' = x Ai, and the value and the slope at 0.
  Coefficients series = {1 / (std::cbrt(9) * std::tgamma(2.0 / 3)),
                         -1 / (std::cbrt(3) * std::tgamma(1.0 / 3)), 0};
  for (int k = 3; k < 75; ++k) series.push_back(series[k - 3] / (k * (k - 1)));
  const Value near = interpolated(x, low, high, 24, [&](double t) { return sum_at(t, series); });
  const Value root = sqrt(abs(x));
  const Value z = abs(x) * root * (2.0 / 3);
  const Value left = hankel_wave(z, 1.0 / 3, pi / 4) * rsqrt(root * pi);
  const Value right = far_bessel_k(z, 1.0 / 3) * exp(-z) * root / (pi * std::numbers::sqrt3);
  return where(x < low, left, where(x < high, near, right));
}

Value sinc(const Value& x) {
  const Value odd = ops::apply(Op::fmod, {round(x), 2}) != 0;
  return where(x == 0, 1, where(odd, -1, 1) * sin(reduced_angle(x)) / (x * pi));
}

Value spherical_bessel_j0(const Value& x) {
  return where(x == 0, 1, where(is_inf(x), 0, sin(x) / x));
}

Value kaiser_window(Call& c) {
  const Expr length = c.expr("window_length");
  const Expr period = max(c.flag("periodic", true) ? length : length - 1, 1);
  const Value beta = c.full({}, DType::float32, abs(c.tensor("beta", 12.0)));
  const Value i = c.generate({length}, DType::float32, [](auto& at) { return Term::index(at[0]); });
  const Value x = 2 * beta * sqrt(i * (period - i)) / period;
  const Value values = bessel_i<true>(x, 0) / bessel_i<true>(beta, 0) * exp(x - beta);
  return where(Number::boolean(equal(length, 1)), 1, values).to(c.dtype("dtype", DType::float32));
}

/// The argument of some of these operators is "x".
Operator of_argument(std::function<Value(const Value&)> function) {
  return [function = std::move(function)](Call& c) {
    const Value x = floating(c.tensor(c.has("x") ? "x" : "self"));
    return function(x).as(x.dtype());
  };
}

}  // namespace

void add_bessel(Table& table) {
  for (const int order : {0, 1}) {
    const auto add = [&](const std::string& names, Value (*function)(const Value&, int)) {
      table.add(names, of_argument([=](const Value& x) { return function(x, order); }));
    };
    add(fmt::format("aten.special_bessel_j{}", order), bessel_j);
    add(fmt::format("aten.special_bessel_y{}", order), bessel_y);
    add(fmt::format("aten.special_i{0} aten.special_modified_bessel_i{0} {1}", order,
                    order == 0 ? "aten.i0" : ""),
        bessel_i<false>);
    add(fmt::format("aten.special_i{}e", order), bessel_i<true>);
    add(fmt::format("aten.special_modified_bessel_k{}", order), bessel_k<false>);
    add(fmt::format("aten.special_scaled_modified_bessel_k{}", order), bessel_k<true>);
  }
  table.add("aten.special_airy_ai", of_argument(airy_ai));
  table.add("aten.special_spherical_bessel_j0", of_argument(spherical_bessel_j0));
  table.add("aten.kaiser_window.default|periodic|beta", kaiser_window);
  table.add("aten.sinc aten.special_sinc", float_unary(sinc));
}

}  // namespace pumice::ops
