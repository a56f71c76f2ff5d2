#pragma once

#include <cstdint>
#include <vector>

#include "pumice/options.hpp"

namespace pumice {

/// A cooperative matrix product of fp16 operands with fp32 sums, at subgroup scope.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
};

/// What planning may assume of a device. The defaults are the weakest Vulkan 1.1 device.
struct Target {
  /// The highest tier that is both offered and allowed; never `automatic`. It implies the lower.
  /// `subgroup`: basic and shuffle operations, on full subgroups of `subgroup_size`.
  /// `matrix`: also `matrix_shapes`, fp16 arithmetic and 16-bit storage, SPIR-V 1.6.
  /// `matrix2`: plans as `matrix`, as it has no kernels of its own.
  Tier tier = Tier::baseline;
  int subgroup_size = 1;
  std::vector<MatrixShape> matrix_shapes;
  /// How many workgroups run side by side at the least: multiprocessors, or a guess.
  int compute_units = 8;
  /// The device is a CPU.
  bool software = false;

  int max_invocations = 128;
  int shared_bytes = 16384;
  /// Per axis.
  int64_t max_groups = 65535;
  /// Per shader.
  int storage_buffers = 4;
  int storage_images = 4;
  int sampled_images = 16;
  int push_constant_bytes = 128;
  int uniform_bytes = 16384;
  /// The most that one binding reaches.
  int64_t binding_bytes = int64_t{1} << 27;
  int offset_alignment = 256;
  /// The largest side of a 2D image, rounded down to a power of two.
  int texture_size = 4096;

  /// A tensor beyond `binding_bytes` is bound in pieces of this size, a power of two.
  int64_t piece_bytes() const;
};

}  // namespace pumice
