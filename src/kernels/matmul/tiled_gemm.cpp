// GEMM in fp32 arithmetic, which every device has.
#include <algorithm>
#include <array>

#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {
namespace {

/// The constants of tiled_gemm.glsl.
struct Tiling {
  int tile_m;
  int tile_n;
  int tile_k;
  /// The results that one thread sums.
  int thread_m = 4;
  int thread_n = 4;
  int k_slices = 1;
  /// For a CPU, whose driver is slow to compile each access to memory.
  bool for_cpu = false;

  int threads() const { return tile_m / thread_m * (tile_n / thread_n) * k_slices; }
  int shared_bytes() const {
    return 16 * std::max((tile_m + tile_n) * (tile_k / 4 + 1), threads() * thread_n / 4);
  }
};

// Some fit the weakest device's 128 threads.
constexpr std::array<Tiling, 8> tilings{{
    {.tile_m = 128, .tile_n = 128, .tile_k = 16, .thread_m = 8, .thread_n = 8},
    {.tile_m = 128, .tile_n = 64, .tile_k = 16, .thread_m = 8},
    {.tile_m = 64, .tile_n = 32, .tile_k = 16},
    {.tile_m = 32, .tile_n = 64, .tile_k = 32, .k_slices = 2},
    {.tile_m = 32, .tile_n = 32, .tile_k = 64, .k_slices = 4},
    {.tile_m = 16, .tile_n = 16, .tile_k = 128, .k_slices = 16},
    {.tile_m = 16, .tile_n = 16, .tile_k = 64, .k_slices = 8},
    {.tile_m = 32, .tile_n = 32, .tile_k = 8, .for_cpu = true},
}};

void add_tiled_gemm(const Matmul& matmul, const Tiling& tiling) {
  Builder shader = matmul.context.shader("tiled_gemm");
  shader.constant("THREADS_M", tiling.tile_m / tiling.thread_m);
  shader.constant("THREADS_N", tiling.tile_n / tiling.thread_n);
  shader.constant("K_SLICES", tiling.k_slices);
  shader.constant("BLOCK_M", tiling.thread_m);
  shader.constant("BLOCK_N", tiling.thread_n / 4);
  shader.constant("TILE_K", tiling.tile_k);
  shader.constant("PREFETCH", int{!tiling.for_cpu});
  const Expr groups = matmul.define_grid(shader, tiling.tile_m, tiling.tile_n);
  shader.read("load_a", matmul.along_k(matmul.a, matmul.m, 4, tiling.tile_k));
  shader.read("load_b", matmul.along_k(matmul.b, matmul.n, 4, tiling.tile_k));
  matmul.define_epilogue(shader, matmul.node.body);
  matmul.add(shader.finish(tiling.threads()), groups);
}

}  // namespace

void offer_tiled_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Target& target = matmul.context.target;
  for (const Tiling& t : tilings) {
    if (t.threads() > target.max_invocations || t.shared_bytes() > target.shared_bytes) continue;
    if (t.for_cpu && !target.software) continue;
    const GemmTile tile{t.tile_m, t.tile_n, t.tile_k, t.k_slices, t.threads()};
    candidates.push_back({.name = fmt::format("tiled_gemm/{}x{}x{}/{}x{}", t.tile_m, t.tile_n,
                                              t.tile_k, t.thread_m, t.thread_n),
                          .estimate = gemm_nanoseconds(tile, fp32_rates, size, target),
                          .add = [&] { add_tiled_gemm(matmul, t); },
                          .by_default = t.for_cpu == target.software});
  }
}

}  // namespace pumice::kernels
