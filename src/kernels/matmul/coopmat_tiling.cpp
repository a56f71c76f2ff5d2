#include "kernels/matmul/coopmat_tiling.hpp"

#include <algorithm>
#include <bit>

namespace pumice::kernels {
namespace {

// So many products of two matrices are summed in fp16.
constexpr int short_sum_of_matrices = 16;

}  // namespace

bool CoopmatTile::fits(const Target& target, int operand_units, int other_units) const {
  const int strips = tiling.k_slices * tiling.subgroups_m * matrix.m * (n / 4 + 1);
  // Only large blocks keep the matrix cores busy enough for fp16 sums to matter.
  const bool pointless = matrix.sums == DType::float16 && tiling.block_m == 1;
  return threads <= target.max_invocations && threads >= n / 4 && !pointless &&
         16 * (std::max(operand_units, strips) + other_units) <= target.shared_bytes &&
         (target.software || !tiling.for_cpu);
}

GemmTile CoopmatTile::for_costs(int loads, int taps) const {
  const double sums = m * n * tiling.k_slices * (matrix.sums == DType::float16 ? 1.5 : 1);
  const double operands = tiling.block_n * matrix.k * matrix.n / 2.0 / subgroup_size;
  // Each load on its way has an address too.
  const double in_flight = double(loads) * tiling.depth * double(size_of(matrix.operands)) / 4;
  return {.m = m,
          .n = n,
          .k = k * taps,
          .k_slices = tiling.k_slices,
          .threads = threads,
          .registers = (sums + 1.5 * in_flight) / threads + operands + 32,
          .loads = double(loads) / (k * taps),
          .shared_reads = double(m * tiling.subgroups_n + n * tiling.subgroups_m),
          .depth = tiling.depth};
}

std::string CoopmatTile::name(std::string_view algorithm) const {
  return fmt::format("{}{}/{}x{}x{}/{}x{}{}{}", algorithm,
                     matrix.sums == DType::float16 ? "_fp16_sums" : "", m, n, k, tiling.block_m,
                     tiling.block_n,
                     tiling.k_slices > 1 ? fmt::format("/slices{}", tiling.k_slices) : "",
                     tiling.depth > 1 ? "/deep" : "");
}

void CoopmatTile::define(const Matmul& matmul, Builder& shader, bool refills_always,
                         int taps) const {
  define_matrix_shape(shader, matrix);
  shader.constant("SUBGROUPS_M", tiling.subgroups_m);
  shader.constant("SUBGROUPS_N", tiling.subgroups_n);
  shader.constant("K_SLICES", tiling.k_slices);
  shader.constant("BLOCK_M", tiling.block_m);
  shader.constant("BLOCK_N", tiling.block_n);
  shader.constant("UNROLLED_STEPS", int{unrolls_steps(matmul.context.target)});
  shader.constant("TILE_K", k);
  shader.constant("DEPTH", tiling.depth);
  shader.constant("REFILLS_ALWAYS", int{refills_always});
  shader.constant("LINE_STEP", std::bit_floor(unsigned(threads / (n / 4))));
  shader.constant("SHORT_STEPS",
                  std::max(1, short_sum_of_matrices * tiling.k_slices / (tiling.k_steps * taps)));
  matmul.define_overflow_check(shader, matrix.sums == DType::float16);
  matmul.define_epilogue(shader, matmul.node.body);
}

std::vector<MatrixShape> half_matrix_shapes(const Matmul& matmul) {
  const Target& target = matmul.context.target;
  const auto matrix = best_matrix_shape(target);
  if (!matrix || !matmul.node.half_operands) return {};
  const auto narrow = with_fp16_sums(target, *matrix);
  return matmul.context.fast && narrow ? std::vector{*matrix, *narrow} : std::vector{*matrix};
}

}  // namespace pumice::kernels
