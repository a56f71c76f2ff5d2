#pragma once

#include "ops/resample/resample.hpp"

namespace pumice::ops {

enum class ByteFilter { linear, cubic };

/// Resizes an image of uint8 in fixed point, as PyTorch does on the CPU.
Value resample_bytes(Call& call, const Resampling& resampling, ByteFilter filter, bool antialias);

}  // namespace pumice::ops
