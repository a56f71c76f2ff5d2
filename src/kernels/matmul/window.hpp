#pragma once

#include "kernels/matmul/matmul.hpp"

namespace pumice::kernels {

/// The window of a convolution in one or two dimensions whose stride is 1. Neighbouring results
/// then read mostly the same pixels, which some algorithms make use of.
struct Window {
  struct Direction {
    /// The index variables of the result's pixel and of the tap, or -1.
    int dim = -1;
    int tap = -1;
    /// Of the result.
    Expr size = 1;
    int taps = 1;
    int dilation = 1;

    /// How many more pixels the input has than the result, padding included.
    int halo() const { return (taps - 1) * dilation; }
  };

  /// M is images, then `y`, then `x`. K is their taps, then the channels.
  Axis images;
  Direction y;
  Direction x;
  Axis channels;

  /// Nothing unless A is an image under such a window.
  static std::optional<Window> of(const Matmul& matmul);

  int taps() const { return y.taps * x.taps; }
  /// For the name of a problem, as in "3x3/1x1 on 56x56".
  std::string name(const Context& context) const;
};

}  // namespace pumice::kernels
