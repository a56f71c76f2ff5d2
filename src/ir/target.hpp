#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "pumice/dtype.hpp"
#include "pumice/options.hpp"

namespace pumice {

/// Something optional that a device may have and a shader may need. None implies another.
enum class Feature {
  /// `float16_t` and its vectors.
  fp16_arithmetic,
  /// `int8_t` and its vectors.
  int8_arithmetic,
  /// 16-bit scalars in storage buffers.
  storage_16bit,
  /// `dotPacked4x8EXT`: four products of 8-bit integers, summed in 32 bits.
  integer_dot,
  /// KHR cooperative matrices, in `Target::matrix_shapes`.
  matrices,
  /// Results in fp16 round to nearest even. Without this they may be truncated.
  fp16_round_to_even,
  /// Subnormal fp16 values are kept. Without this they may be flushed to zero.
  fp16_subnormals,
  /// fp32 arithmetic keeps infinities, NaNs and signed zeros. Without this the compiler may assume
  /// that they never occur.
  fp32_special_values,
};

/// A set of features.
struct Features {
  Features() = default;
  Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) add(feature);
  }

  void add(Feature feature) { bits |= 1U << int(feature); }
  void remove(Feature feature) { bits &= ~(1U << int(feature)); }
  bool has(Feature feature) const { return includes({feature}); }
  bool includes(Features others) const { return (bits & others.bits) == others.bits; }
  bool empty() const { return bits == 0; }

  uint32_t bits = 0;
};

/// What a shader asks of the device beyond Vulkan 1.1.
struct Needs {
  Features features;
  /// Full subgroups of this size, with basic and shuffle operations. 1 for none.
  int subgroup_size = 1;

  /// The lowest tier that allows all this.
  Tier tier() const;
};

/// A cooperative matrix product at subgroup scope: [m, k] by [k, n].
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
  /// fp16 with sums in fp32 or fp16, or int8 with sums in int32.
  DType operands = DType::float16;
  DType sums = DType::float32;

  bool operator==(const MatrixShape&) const = default;
};

/// Who designed the GPU. Vulkan does not tell the size of the register file, and this hints at it.
enum class Vendor { other, amd, apple, arm, imagination, intel, nvidia, qualcomm };

/// What planning may assume of a device. The defaults are the weakest Vulkan 1.1 device.
struct Target {
  Features features;
  /// `Feature::integer_dot` is one instruction, and not emulated.
  bool fast_integer_dot = false;
  std::vector<MatrixShape> matrix_shapes;

  /// The size for a kernel that prefers none. All four are 1 where subgroups cannot be used.
  int subgroup_size = 1;
  /// A shader can require any power of two in this range.
  int min_subgroup_size = 1;
  int max_subgroup_size = 1;
  /// Per workgroup, in a shader that requires a size.
  int max_subgroups = 1;

  Vendor vendor = Vendor::other;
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

  /// What tuning found: by problem, the name of its fastest candidate. See kernels/candidates.hpp.
  /// A name that the problem does not have is ignored.
  std::map<std::string, std::string> choices;
  /// For tests: names of candidates, whole or up to a '/', that every problem takes if it has them.
  std::vector<std::string> forced;
  /// For tests of tuning: estimates are replaced by arbitrary numbers.
  bool scrambles_estimates = false;

  bool has(Feature feature) const { return features.has(feature); }
  bool has_subgroups() const { return subgroup_size > 1; }
  /// Whether a workgroup of `threads` can be made of full subgroups of `size`.
  bool fits_subgroups(int size, int threads) const;

  /// `matrix` with cooperative matrices, else `subgroup` with subgroups, else `baseline`.
  Tier tier() const;
  /// What is left under the option `tier`. `subgroup` takes away the matrices alone, and
  /// `baseline` every feature and the subgroups.
  Target capped(Tier tier) const;
  /// The same device with subgroups of this one size.
  Target with_subgroups(int size) const;

  /// A tensor beyond `binding_bytes` is bound in pieces of this size, a power of two.
  int64_t piece_bytes() const;
};

}  // namespace pumice
