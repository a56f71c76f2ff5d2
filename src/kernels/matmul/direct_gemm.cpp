// GEMM without shared memory.
#include <array>

#include "kernels/hardware.hpp"
#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {
namespace {

/// The constants of direct_gemm.glsl.
struct DirectTiling {
  int m;
  int n;
  int thread_m;
  int thread_n = 4;

  int threads() const { return m / thread_m * (n / thread_n); }
};

constexpr std::array<DirectTiling, 3> direct_tilings{{
    {.m = 64, .n = 32, .thread_m = 4, .thread_n = 8},
    {.m = 64, .n = 16, .thread_m = 4},
    {.m = 16, .n = 16, .thread_m = 2},
}};

void add_direct_gemm(const Matmul& matmul, const DirectTiling& tiling, bool fp16) {
  Builder shader =
      matmul.context.shader("direct_gemm", fp16 ? Needs{{Feature::fp16_arithmetic}} : Needs{});
  shader.constant("TILE_M", tiling.m);
  shader.constant("TILE_N", tiling.n);
  shader.constant("THREAD_M", tiling.thread_m);
  shader.constant("THREAD_N", tiling.thread_n);
  matmul.define_overflow_check(shader, fp16);
  const Expr groups = matmul.define_grid(shader, tiling.m, tiling.n);
  const int width = fp16 ? 8 : 4;
  shader.read_chunk("load_a", matmul.along_k(matmul.a, matmul.m, width, width), width);
  shader.read_chunk("load_b", matmul.along_k(matmul.b, matmul.n, width, width), width);
  matmul.define_epilogue(shader, matmul.node.body);
  matmul.add(shader.finish(tiling.threads()), groups);
}

}  // namespace

void offer_direct_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Target& target = matmul.context.target;
  const bool fp16 = matmul.context.sums_in_fp16(matmul.node);
  for (const DirectTiling& t : direct_tilings) {
    const GemmTile tile{.m = t.m,
                        .n = t.n,
                        .k = fp16 ? 8 : 4,
                        .k_slices = 1,
                        .threads = t.threads(),
                        .registers = double(t.thread_m * (t.thread_n + 5) + t.thread_n + 20),
                        .loads = t.m * t.n * (1.0 / t.thread_m + 1.0 / t.thread_n),
                        .shared_reads = 0};
    candidates.push_back(
        estimated({.name = fmt::format("direct_gemm/{}x{}/{}x{}", t.m, t.n, t.thread_m, t.thread_n),
                   .add = [&matmul, &t, fp16] { add_direct_gemm(matmul, t, fp16); },
                   .by_default = !has_shared_memory(target)},
                  tile, fp16 ? fp16_gemm_costs : fp32_gemm_costs, size, target));
  }
}

}  // namespace pumice::kernels
