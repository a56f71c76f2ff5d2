#pragma once

#include <span>
#include <vector>

#include "ops/lower/value.hpp"

// Interpolation as weighted sums of neighbours, one dimension within another.
namespace pumice::ops {

/// One neighbour along one dimension.
struct Tap {
  /// Always in bounds.
  Expr position;
  Term weight = 1.0;
  /// Where this is false, the neighbour counts as zero.
  Term present = true;
};

using Taps = std::vector<Tap>;

/// Sums over the taps of each dimension of `x` that follows the coordinates in `leading`.
Term blend(const Value& x, const Index& leading, std::span<const Taps> taps);

/// A whole number held in a float, clamped into [0, size).
Expr position_of(const Term& whole, const Expr& size);

/// The neighbour at the whole number `pixel`, which is absent outside [0, size).
Tap zero_padded_tap(const Term& pixel, const Term& weight, const Expr& size);

/// Keys' cubic kernel with parameter `a`, for distances up to 1 and from 1 to 2.
Term cubic_near(const Term& distance, double a);
Term cubic_far(const Term& distance, double a);
/// The weights of the neighbours at -1, 0, 1 and 2 for a point at `fraction`.
Terms cubic_weights(const Term& fraction);

}  // namespace pumice::ops
