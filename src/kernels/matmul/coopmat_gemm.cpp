// GEMM on matrix cores, through cooperative matrices.
#include <algorithm>
#include <array>

#include "kernels/coopmat.hpp"
#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {
namespace {

/// The constants of coopmat_gemm.glsl, in units of the device's matrices.
struct CoopmatTiling {
  int subgroups_m;
  int subgroups_n;
  /// The matrices that one subgroup sums.
  int block_m = 1;
  int block_n = 1;
  int k_steps;
  int k_slices = 1;
  /// For a CPU, whose driver is slow to compile each access to memory.
  bool for_cpu = false;
};

// From 128 by 128 down to 16 by 16, for matrices of that size. Of some forty tried on an H100 over
// 54 convolutions and matmuls, these come within 2% of the best on average. A second buffer of
// shared memory, or more tiles in flight, measured slower than one tile of twice the K.
constexpr std::array<CoopmatTiling, 11> coopmat_tilings{{
    {.subgroups_m = 4, .subgroups_n = 2, .block_m = 2, .block_n = 4, .k_steps = 4},
    {.subgroups_m = 8, .subgroups_n = 2, .block_m = 2, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 8, .subgroups_n = 1, .block_m = 2, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 4, .subgroups_n = 2, .block_n = 2, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 4, .subgroups_n = 2, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 1, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 16, .k_slices = 4},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 1, .subgroups_n = 1, .k_steps = 32, .k_slices = 16},
    {.subgroups_m = 1, .subgroups_n = 1, .k_steps = 16, .k_slices = 8},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 2, .for_cpu = true},
}};

/// A tiling, for one device and one pair of operands.
struct CoopmatGemm {
  CoopmatTiling tiling;
  MatrixShape matrix;
  int subgroup_size;
  bool a_transposed;
  bool b_transposed;

  GemmTile tile() const {
    return {.m = tiling.subgroups_m * tiling.block_m * matrix.m,
            .n = tiling.subgroups_n * tiling.block_n * matrix.n,
            .k = tiling.k_steps * matrix.k,
            .k_slices = tiling.k_slices,
            .threads = tiling.subgroups_m * tiling.subgroups_n * tiling.k_slices * subgroup_size};
  }

  bool fits(const Target& target) const {
    const GemmTile t = tile();
    const int strips = t.k_slices * tiling.subgroups_m * matrix.m * (t.n / 4 + 1);
    const auto octets = [&](int side, bool transposed) {
      return transposed ? t.k * (side / 8 | 1) : side * (t.k / 8 | 1);
    };
    const int operands = octets(t.m, a_transposed) + octets(t.n, b_transposed);
    return t.threads <= target.max_invocations && t.threads % (t.k / 8) == 0 &&
           16 * std::max(operands, strips) <= target.shared_bytes;
  }

  void add(const Matmul& matmul) const {
    const GemmTile t = tile();
    Builder shader = matmul.context.shader("coopmat_gemm", matrix_needs(matmul.context.target));
    define_matrix_shape(shader, matrix);
    shader.constant("SUBGROUPS_M", tiling.subgroups_m);
    shader.constant("SUBGROUPS_N", tiling.subgroups_n);
    shader.constant("K_SLICES", tiling.k_slices);
    shader.constant("BLOCK_M", tiling.block_m);
    shader.constant("BLOCK_N", tiling.block_n);
    shader.constant("TILE_K", t.k);
    shader.constant("A_TRANSPOSED", int{a_transposed});
    shader.constant("B_TRANSPOSED", int{b_transposed});
    const Expr groups = matmul.define_grid(shader, t.m, t.n);
    const auto operand = [&](const Term& term, const Axis& side, bool transposed, int lines) {
      return transposed ? matmul.along_side(term, side, 8, t.k, lines)
                        : matmul.along_k(term, side, 8, t.k);
    };
    shader.read_halves("load_a", operand(matmul.a, matmul.m, a_transposed, t.m));
    shader.read_halves("load_b", operand(matmul.b, matmul.n, b_transposed, t.n));
    matmul.define_epilogue(shader, matmul.node.body);
    matmul.add(shader.finish(t.threads), groups);
  }
};

}  // namespace

void offer_coopmat_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Target& target = matmul.context.target;
  const auto matrix = best_matrix_shape(target);
  if (!matrix || !matmul.node.half_operands) return;
  const bool a_transposed = matmul.is_transposed(matmul.a, matmul.m);
  const bool b_transposed = matmul.is_transposed(matmul.b, matmul.n);
  for (const CoopmatTiling& tiling : coopmat_tilings) {
    const CoopmatGemm gemm{tiling, *matrix, target.subgroup_size, a_transposed, b_transposed};
    if (!gemm.fits(target) || (tiling.for_cpu && !target.software)) continue;
    const GemmTile tile = gemm.tile();
    candidates.push_back({.name = fmt::format("coopmat_gemm/{}x{}x{}", tile.m, tile.n, tile.k),
                          .estimate = gemm_nanoseconds(tile, coopmat_rates, size, target),
                          .add = [&matmul, gemm] { gemm.add(matmul); },
                          .by_default = tiling.for_cpu == target.software});
  }
}

}  // namespace pumice::kernels
