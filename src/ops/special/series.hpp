#pragma once

#include "ops/elementwise/math.hpp"

// What the special functions are composed of, to about float32's precision.
namespace pumice::ops {

/// Coefficients run from the constant term up.
Value polynomial(const Value& x, const std::vector<double>& coefficients);

/// A smooth `function` of x in [low, high], as the polynomial that meets it at `count` Chebyshev
/// nodes. The host evaluates it there in float64, so it may be slow or lose a few digits.
Value interpolated(const Value& x, double low, double high, int count,
                   const std::function<double(double)>& function);

/// pi * x modulo pi. The whole part of x goes first, as the product would round its fraction away.
Value reduced_angle(const Value& x);

}  // namespace pumice::ops
