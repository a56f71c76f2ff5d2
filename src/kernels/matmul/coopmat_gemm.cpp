// GEMM on matrix cores, in fp16.
#include "kernels/matmul/coopmat_tiling.hpp"

namespace pumice::kernels {
namespace {

// From 128 by 128 down to 16 by 16, for matrices of that size. On an H100, larger tiles, a second
// buffer of shared memory and more tiles in flight all measured slower.
constexpr CoopmatTiling coopmat_gemm_tilings[] = {
    {.subgroups_m = 4, .subgroups_n = 2, .block_m = 2, .block_n = 4, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 2, .block_m = 2, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 8, .subgroups_n = 1, .block_m = 2, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 4, .subgroups_n = 2, .block_n = 2, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 4, .subgroups_n = 2, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 1, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 1, .subgroups_n = 1, .k_steps = 32, .k_slices = 16},
    {.subgroups_m = 1, .subgroups_n = 1, .k_steps = 16, .k_slices = 8},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 2, .for_cpu = true},
};

void add_coopmat_gemm(const Matmul& matmul, const CoopmatTile& tile) {
  Builder shader = matmul.context.shader("coopmat_gemm", matrix_needs(matmul.context.target));
  const Expr groups = matmul.define_grid(shader, tile.m, tile.n);
  const auto define = [&](const char* name, char letter, const Term& term, const Axis& side,
                          int lines) {
    const bool transposed = matmul.is_transposed(term, side);
    shader.constant(fmt::format("{}_TRANSPOSED", letter), int{transposed});
    shader.read_halves(name, transposed ? matmul.along_side(term, side, 8, tile.k, lines)
                                        : matmul.along_k(term, side, 8, tile.k));
  };
  define("load_a", 'A', matmul.a, matmul.m, tile.m);
  define("load_b", 'B', matmul.b, matmul.n, tile.n);
  tile.define(matmul, shader);
  matmul.add(shader.finish(tile.threads), groups);
}

}  // namespace

void offer_coopmat_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Target& target = matmul.context.target;
  const bool a_transposed = matmul.is_transposed(matmul.a, matmul.m);
  const bool b_transposed = matmul.is_transposed(matmul.b, matmul.n);
  // Choosing among the parts of a concatenation slows every step.
  const double parts = only_moves(matmul.a) && loads_of(matmul.a).size() > 1 ? 2 : 1;
  for (const MatrixShape& matrix : half_matrix_shapes(matmul)) {
    for (const CoopmatTiling& tiling : coopmat_gemm_tilings) {
      const CoopmatTile tile{tiling, matrix, matrix_subgroup_size(target)};
      const auto units = [&](int lines, bool transposed) {
        return transposed ? tile.k * (lines / 8 | 1) : lines * (tile.k / 8 | 1);
      };
      if (!tile.fits(target, units(tile.m, a_transposed) + units(tile.n, b_transposed))) continue;
      GemmTile costed = tile.for_costs((tile.m + tile.n) * tile.k);
      costed.loads *= parts;
      costed.shared_reads *= parts;
      candidates.push_back(estimated(
          {.name = tile.name("coopmat_gemm"),
           .add = [&matmul, tile] { add_coopmat_gemm(matmul, tile); },
           .by_default = tiling.for_cpu == target.software && matrix.sums == DType::float32},
          costed, coopmat_gemm_costs, size, target));
    }
  }
}

}  // namespace pumice::kernels
