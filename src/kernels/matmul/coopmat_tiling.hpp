#pragma once

#include "kernels/coopmat.hpp"
#include "kernels/hardware.hpp"
#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {

/// The constants of coopmat_tiling.glsl, in units of the device's matrices.
struct CoopmatTiling {
  int subgroups_m;
  int subgroups_n;
  /// The matrices that one subgroup sums.
  int block_m = 1;
  int block_n = 1;
  int k_steps;
  int k_slices = 1;
  /// The steps whose operands are on their way at once: 1 or 2.
  int depth = 1;
  /// For a CPU, whose driver is slow to compile each access to memory.
  bool for_cpu = false;
};

/// A tiling on one device.
struct CoopmatTile {
  CoopmatTiling tiling;
  MatrixShape matrix;
  int subgroup_size;
  int m = tiling.subgroups_m * tiling.block_m * matrix.m;
  int n = tiling.subgroups_n * tiling.block_n * matrix.n;
  int k = tiling.k_steps * matrix.k;
  int threads = tiling.subgroups_m * tiling.subgroups_n * tiling.k_slices * subgroup_size;

  /// Whether the device can run it, with so many units of 16 bytes for the operands, which the
  /// results take over, and so many apart from those.
  bool fits(const Target& target, int operand_units, int other_units = 0) const;
  /// Whether a workgroup is likely to have a compute unit to itself, with no other to cover for it.
  bool is_large() const { return m * n >= 128 * 128; }
  /// For the cost model. A step loads so many elements, for `taps` times its `k`.
  GemmTile for_costs(int loads, int taps = 1) const;
  /// As in "coopmat_gemm/128x64x32/2x2": the tile, and each subgroup's matrices.
  std::string name(std::string_view algorithm) const;
  /// Defines the rest of what coopmat_tiling.glsl declares, apart from the grid.
  void define(const Matmul& matmul, Builder& shader, bool refills_always, int taps = 1) const;
};

/// The shape with fp32 sums, and under `Precision::fast` the same with fp16 sums if there is one.
std::vector<MatrixShape> half_matrix_shapes(const Matmul& matmul);

}  // namespace pumice::kernels
