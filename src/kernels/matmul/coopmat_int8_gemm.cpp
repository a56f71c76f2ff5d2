// GEMM on matrix cores in int8, for quantised weights under `Precision::fast`.
#include <algorithm>

#include "kernels/matmul/coopmat_tiling.hpp"
#include "kernels/matmul/quantized.hpp"

namespace pumice::kernels {
namespace {

// Here `k_steps` counts groups of activations.
constexpr CoopmatTiling coopmat_int8_tilings[] = {
    {.subgroups_m = 2, .subgroups_n = 4, .block_m = 4, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 2, .subgroups_n = 2, .block_m = 2, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 2, .subgroups_n = 2, .block_m = 1, .block_n = 1, .k_steps = 4},
};

// One whose sums have the shape of a matrix of floats, and whose K divides a group.
std::optional<MatrixShape> int8_matrix_shape(const Target& target) {
  const auto floats = best_matrix_shape(target);
  const auto match = std::ranges::find_if(target.matrix_shapes, [&](const MatrixShape& shape) {
    return floats && shape.operands == DType::int8 && shape.m == floats->m &&
           shape.n == floats->n && shape.k >= 8 && activation_group % shape.k == 0;
  });
  return match == target.matrix_shapes.end() ? std::nullopt : std::optional(*match);
}

void add_coopmat_int8_gemm(const Matmul& matmul, const CoopmatTile& tile,
                           const QuantizedWeights& weights) {
  Needs needs = matrix_needs(matmul.context.target);
  needs.features.add(Feature::int8_arithmetic);
  Builder shader = matmul.context.shader("coopmat_int8_gemm", needs);
  const Expr groups = matmul.define_grid(shader, tile.m, tile.n);
  define_int8_operands(matmul, shader, weights, tile.k);
  tile.define(matmul, shader, false);
  matmul.add(shader.finish(tile.threads), groups);
}

}  // namespace

void offer_coopmat_int8_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Target& target = matmul.context.target;
  const auto matrix = int8_matrix_shape(target);
  const auto weights = matrix ? weights_for_integer_dot(matmul) : std::nullopt;
  if (!matrix || !weights) return;
  for (CoopmatTiling tiling : coopmat_int8_tilings) {
    const int groups = tiling.k_steps;
    tiling.k_steps *= activation_group / matrix->k;
    const CoopmatTile tile{tiling, *matrix, matrix_subgroup_size(target)};
    const int lines = tile.m + tile.n;
    if (!tile.fits(target, lines * (std::max(2 * groups, tiling.k_steps) | 1), lines * groups / 4))
      continue;
    candidates.push_back(estimated(
        {.name = tile.name("coopmat_int8_gemm"),
         .add = [&matmul, tile, weights] { add_coopmat_int8_gemm(matmul, tile, *weights); },
         .by_default = !target.software},
        tile.for_costs(lines * tile.k), coopmat_int8_gemm_costs, size, target));
  }
}

}  // namespace pumice::kernels
