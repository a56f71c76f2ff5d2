#pragma once

#include "ops/lower/table.hpp"

// Random tensors. Each element is a function of the call's key, the number of the draw in the graph
// and its own position, so it is the same on every device and in every layout.
namespace pumice::ops {

/// 64 random bits for each element, as two int32.
struct RandomBits {
  Value low;
  Value high;

  Value as_int64() const;
  /// From 0 to the largest int64.
  Value as_natural() const;
  /// In [0, 1), and exact in the float type `dtype`.
  Value uniform(DType dtype = DType::float32) const;
  /// In (0, 1).
  Value open_uniform() const;
  /// With mean 0 and variance 1.
  Value normal() const;
  /// With mean 1, and never 0.
  Value exponential() const;
};

/// Independent of every other draw, of this call and of others.
RandomBits draw(Call& call, const Shape& shape);

/// torch.dropout in training mode.
Value dropout(Call& call, const Value& x, double probability);

}  // namespace pumice::ops
