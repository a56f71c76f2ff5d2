// GEMM on matrix cores, in fp16.
#include "kernels/matmul/coopmat_tiling.hpp"
#include "kernels/matmul/quantized.hpp"

namespace pumice::kernels {
namespace {

// For matrices of 16 by 16, from 128 by 192 down. With sides that are no powers of two, more
// results come out as whole waves of workgroups. On an H100, larger tiles and a second buffer of
// shared memory measured slower.
constexpr CoopmatTiling coopmat_gemm_tilings[] = {
    {.subgroups_m = 2, .subgroups_n = 4, .block_m = 4, .block_n = 3, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 2, .block_m = 2, .block_n = 5, .k_steps = 4},
    {.subgroups_m = 2, .subgroups_n = 2, .block_m = 4, .block_n = 4, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 2, .block_m = 2, .block_n = 4, .k_steps = 4},
    {.subgroups_m = 2, .subgroups_n = 2, .block_m = 3, .block_n = 3, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 2, .block_m = 2, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 8, .subgroups_n = 1, .block_m = 2, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 2, .subgroups_n = 2, .block_m = 2, .block_n = 3, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 2, .subgroups_n = 2, .block_m = 2, .block_n = 3, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 2, .block_n = 2, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 4, .subgroups_n = 2, .block_n = 2, .k_steps = 4},
    {.subgroups_m = 4, .subgroups_n = 1, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 2, .subgroups_n = 2, .block_n = 2, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 8, .k_slices = 2, .depth = 2},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 8, .k_slices = 2},
    {.subgroups_m = 1, .subgroups_n = 1, .k_steps = 32, .k_slices = 16},
    {.subgroups_m = 1, .subgroups_n = 1, .k_steps = 16, .k_slices = 8, .depth = 2},
    {.subgroups_m = 1, .subgroups_n = 1, .k_steps = 16, .k_slices = 8},
    {.subgroups_m = 2, .subgroups_n = 2, .k_steps = 4, .for_cpu = true},
};

// Unpacking a weight by its term takes as long as loading so many halves.
constexpr double loads_per_unpacking = 8;

// Weights whose scales are halves, so that arithmetic in fp16 unpacks them exactly.
std::optional<QuantizedWeights> weights_for_halves(const Matmul& matmul) {
  const Context& context = matmul.context;
  const auto weights = QuantizedWeights::of(matmul);
  const bool is_exact =
      context.target.software || (context.target.has(Feature::fp16_subnormals) &&
                                  context.target.has(Feature::fp16_round_to_even));
  if (!weights || !is_exact || weights->scale.op() != Op::load) return std::nullopt;
  return context.tensor(weights->scale.node()).layout.dtype == DType::float16 ? weights
                                                                              : std::nullopt;
}

void define_packed_weights(const Matmul& matmul, Builder& shader, QuantizedWeights weights,
                           int k_step) {
  weights.scale = bits_if_moved(matmul.context, weights.scale, DType::float16);
  shader.constant("B_TRANSPOSED", 0);
  shader.constant("BITS", weights.bits);
  shader.read("load_b", weights.chunk_words(matmul, k_step));
  shader.read("load_b_scale", weights.scale_of(matmul, weights.per_chunk(), k_step));
}

void add_coopmat_gemm(const Matmul& matmul, const CoopmatTile& tile,
                      const std::optional<QuantizedWeights>& packed) {
  Builder shader = matmul.context.shader("coopmat_gemm", matrix_needs(matmul.context.target));
  const Expr groups = matmul.define_grid(shader, tile.m, tile.n);
  const int reach = tile.k * tile.tiling.depth;
  const auto define = [&](const char* name, char letter, const Term& term, const Axis& side,
                          int lines) {
    const bool transposed = matmul.is_transposed(term, side);
    shader.constant(fmt::format("{}_TRANSPOSED", letter), int{transposed});
    shader.read_halves(name, transposed ? matmul.along_side(term, side, 8, reach, lines)
                                        : matmul.along_k(term, side, 8, reach));
  };
  define("load_a", 'A', matmul.a, matmul.m, tile.m);
  if (packed) {
    define_packed_weights(matmul, shader, *packed, reach);
  } else {
    define("load_b", 'B', matmul.b, matmul.n, tile.n);
    shader.constant("BITS", 16);
    shader.read("load_b_scale", 0);
  }
  // A scale is shifted as it is loaded, which inside a branch would wait for it.
  tile.define(matmul, shader, packed || tile.is_large());
  matmul.add(shader.finish(tile.threads), groups);
}

}  // namespace

void offer_coopmat_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Target& target = matmul.context.target;
  const bool a_transposed = matmul.is_transposed(matmul.a, matmul.m);
  const bool b_transposed = matmul.is_transposed(matmul.b, matmul.n);
  // Choosing among the parts of a concatenation slows every step.
  const double parts = only_moves(matmul.a) && loads_of(matmul.a).size() > 1 ? 2 : 1;
  const auto weights = weights_for_halves(matmul);
  for (const MatrixShape& matrix : half_matrix_shapes(matmul)) {
    for (const CoopmatTiling& tiling : coopmat_gemm_tilings) {
      const CoopmatTile tile{tiling, matrix, matrix_subgroup_size(target)};
      const auto units = [&](int lines, bool transposed) {
        return transposed ? tile.k * (lines / 8 | 1) : lines * (tile.k / 8 | 1);
      };
      if (!tile.fits(target, units(tile.m, a_transposed) + units(tile.n, b_transposed))) continue;
      const auto packed = weights && tile.k % weights->per_chunk() == 0 ? weights : std::nullopt;
      const bool unpacks_slowly = !packed && contains(matmul.b, Op::field);
      GemmTile costed =
          tile.for_costs((tile.m + tile.n * (packed ? packed->bits : 16) / 16) * tile.k);
      costed.eager_registers = 8 * tiling.block_m + 4 * tiling.block_n - 16;
      costed.loads = parts * costed.loads + (unpacks_slowly ? loads_per_unpacking * tile.n : 0);
      costed.shared_reads *= parts;
      candidates.push_back(estimated(
          {.name = tile.name("coopmat_gemm"),
           .add = [&matmul, tile, packed] { add_coopmat_gemm(matmul, tile, packed); },
           .by_default = tiling.for_cpu == target.software && matrix.sums == DType::float32},
          costed, coopmat_gemm_costs, size, target));
    }
  }
}

}  // namespace pumice::kernels
