#pragma once

#include <optional>
#include <vector>

#include "ops/lower/table.hpp"

// What the forms of upsampling share: their arguments, and the scale of each dimension.
namespace pumice::ops {

/// `in` input pixels to every `out` of the output.
struct Ratio {
  int64_t in = 1;
  int64_t out = 1;
};

/// One resampled dimension.
struct Axis {
  Expr input;
  Expr output;
  /// Where the call gives one, coordinates follow it rather than the two sizes.
  std::optional<Real> factor;
  bool align_corners = false;

  /// Input pixels per output pixel, rounded to float32 as PyTorch has it.
  Real scale() const { return to_single(exact_scale()); }
  Real exact_scale() const;
  /// The same as a fraction, where one serves every call and its products fit 32 bits.
  std::optional<Ratio> ratio() const;
  /// The output spans no more than the input at this ratio, so positions need no upper clamp.
  bool stays_within(const Ratio& ratio) const;
};

struct Resampling {
  Value image;
  std::vector<Axis> axes;

  Shape shape() const;
};

/// Reads the arguments of either overload of an operator that resamples `dims` dimensions.
Resampling resampling_of(Call& call, int dims);

/// An UnsupportedError for integers that `resample_bytes` has not taken.
void require_float_pixels(const Value& image);

}  // namespace pumice::ops
