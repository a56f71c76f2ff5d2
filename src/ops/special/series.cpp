#include "ops/special/series.hpp"

#include <cmath>
#include <utility>

namespace pumice::ops {

Value polynomial(const Value& x, const std::vector<double>& coefficients) {
  Value sum = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = sum * x + coefficients[i];
  return sum;
}

Value interpolated(const Value& x, double low, double high, int count,
                   const std::function<double(double)>& function) {
  const double middle = (low + high) / 2;
  const double radius = (high - low) / 2;
  std::vector<double> weights(count);
  for (int node = 0; node < count; ++node) {
    const double angle = pi * (node + 0.5) / count;
    const double value = function(middle + radius * std::cos(angle));
    for (int k = 0; k < count; ++k) weights[k] += 2 * value * std::cos(k * angle) / count;
  }
  // Processors differ in the last bits of such sums, and shipped shaders need the same constants.
  for (double& weight : weights) weight = std::round(weight * 0x1p28) * 0x1p-28;

  // Clenshaw's recurrence.
  const Value twice = (x - middle) * (2 / radius);
  Value current = weights.back();
  Value previous = 0;
  for (int k = count - 2; k > 0; --k) {
    previous = std::exchange(current, twice * current - previous + weights[k]);
  }
  return twice * current * 0.5 - previous + weights[0] / 2;
}

Value reduced_angle(const Value& x) { return (x - round(x)) * pi; }

}  // namespace pumice::ops
