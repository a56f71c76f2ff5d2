#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/matmul/matmul.hpp"

namespace pumice::kernels {
namespace {

struct Tiling {
  int threads_m;
  int threads_n;
  int slices;
  int block_m;
  int block_n;
  int depth;

  int rows() const { return threads_m * block_m; }
  int columns() const { return threads_n * block_n * 4; }
  int threads() const { return threads_m * threads_n * slices; }
  int shared_bytes() const {
    return 16 * std::max((rows() + columns()) * (depth / 4 + 1), threads() * block_n);
  }
};

// From 128 by 128 down to 16 by 16. Some fit the weakest device's 128 threads.
constexpr std::array<Tiling, 7> gpu_tilings{{
    {16, 16, 1, 8, 2, 16},
    {16, 16, 1, 8, 1, 16},
    {16, 8, 1, 4, 1, 16},
    {8, 16, 2, 4, 1, 32},
    {8, 8, 4, 4, 1, 64},
    {4, 4, 16, 4, 1, 128},
    {4, 4, 8, 4, 1, 64},
}};

// A CPU's driver is slow to compile each access to memory, so this has few.
constexpr Tiling cpu_tiling{8, 8, 1, 4, 1, 8};

// The constants are a least-squares fit to 26 convolutions and products on an H100.
double nanoseconds(const Tiling& tiling, const ProductSize& size, const Target& target) {
  const double area = tiling.rows() * tiling.columns();
  const double loaded = (tiling.rows() + tiling.columns()) * tiling.depth;
  return product_time({.rows = tiling.rows(),
                       .columns = tiling.columns(),
                       .depth = tiling.depth,
                       .registers = area * tiling.slices + loaded + 48 * tiling.threads(),
                       .busy_per_step = loaded / 27.9 + area * tiling.depth / 211,
                       .busy_to_finish = area * (0.269 + 0.018 * tiling.slices),
                       .wait_per_step = 354,
                       .wait_to_finish = 2423},
                      size, target);
}

Tiling choose_tiling(const ProductSize& size, const Target& target) {
  if (target.software) return cpu_tiling;
  return *std::ranges::min_element(gpu_tilings, {}, [&](const Tiling& tiling) {
    const bool fits =
        tiling.threads() <= target.max_invocations && tiling.shared_bytes() <= target.shared_bytes;
    return fits ? nanoseconds(tiling, size, target) : INFINITY;
  });
}

}  // namespace

void add_tiled_product(const Context& context, const Product& product, const ProductSize& size) {
  const Tiling tiling = choose_tiling(size, context.target);
  Builder shader = context.shader("tiled_product");
  shader.constant("THREADS_M", tiling.threads_m);
  shader.constant("THREADS_N", tiling.threads_n);
  shader.constant("SLICES", tiling.slices);
  shader.constant("BLOCK_M", tiling.block_m);
  shader.constant("BLOCK_N", tiling.block_n);
  shader.constant("TILE_DEPTH", tiling.depth);
  const Expr groups = product.define_grid(shader, tiling.rows(), tiling.columns());
  shader.read("left", product.along_depth(product.left, product.rows, 4, tiling.depth));
  shader.read("right", product.along_depth(product.right, product.columns, 4, tiling.depth));
  product.define_result(context, shader, product.node.body);
  product.add(context, shader.finish(tiling.threads()), groups);
}

}  // namespace pumice::kernels
