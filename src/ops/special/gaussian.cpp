// The error function and the normal distribution, with their inverses.

#include <cmath>

#include "ops/special/series.hpp"

namespace pumice::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// The x at which erf is `a` and erfc is `rest`; the smaller of the two has the more digits.
/// Winitzki's closed form, good to 2e-3, then two steps of Halley's method.
Value inverse_of_erf(const Value& a, const Value& rest) {
  constexpr double k = 0.147;
  const Value w = -(log(rest) + log1p(a));
  const Value b = 2 / (pi * k) - w * 0.5;
  Value x = where(a < 0.1, a * (0.5 / inv_sqrtpi), sqrt(sqrt(b * b + w / k) - b));
  for (int step = 0; step < 2; ++step) {
    // Far in the tail, the error by itself would be subnormal.
    const Value scale = exp(x * x) * (0.5 / inv_sqrtpi);
    const Value newton =
        where(a < 0.5, (erf(x) - a) * scale, (rest / erfc(x) - 1) * (erfc(x) * scale));
    x = x - newton / (1 + x * newton);
  }
  return where(rest == 0, infinity, x);
}

Value erfinv(const Value& y) { return copysign(inverse_of_erf(abs(y), 1 - abs(y)), y); }

Value ndtri(const Value& p) {
  return copysign(inverse_of_erf(abs(2 * p - 1), 2 * minimum(p, 1 - p)) * sqrt2, p - 0.5);
}

/// exp(x²) erfc(x) for x >= 0. It is about proportional to u = 2 / (2 + x).
Value scaled_tail(const Value& x) {
  const Value u = 2 / (2 + x);
  return u * interpolated(u, 0, 1, 12, [](double at) {
           const double t = 2 / at - 2;
           const double r = 0.5 / (t * t);
           const double asymptote = inv_sqrtpi / t * (1 - r * (1 - 3 * r * (1 - 5 * r)));
           return (t < 20 ? std::exp(t * t) * std::erfc(t) : asymptote) / at;
         });
}

Value erfcx(const Value& x) {
  const Value tail = scaled_tail(abs(x));
  return where(x < 0, 2 * exp(x * x) - tail, tail);
}

Value log_ndtr(const Value& x) {
  const Value t = x / sqrt2;
  return where(x < -1, log(scaled_tail(-t) * 0.5) - t * t, log1p(erfc(t) * -0.5));
}

}  // namespace

void add_gaussian(Table& table) {
  table.add("aten.erf aten.special_erf", unary(erf));
  table.add("aten.erfc aten.special_erfc", unary(erfc));
  table.add("aten.special_erfcx", float_unary(erfcx));
  table.add("aten.erfinv aten.special_erfinv", float_unary(erfinv));
  table.add("aten.special_ndtr",
            unary([](const Value& x) { return erfc(x * -std::sqrt(0.5)) * 0.5; }));
  table.add("aten.special_log_ndtr", float_unary(log_ndtr));
  table.add("aten.special_ndtri", float_unary(ndtri));
  table.add("aten.special_entr",
            float_unary([](const Value& x) { return where(x < 0, -infinity, -xlogy(x, x)); }));
}

}  // namespace pumice::ops
