#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/product.hpp"
#include "kernels/tuning.hpp"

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

constexpr std::array<Tiling, 9> gpu_tilings{{
    {16, 16, 1, 8, 2, 16},
    {16, 16, 1, 8, 1, 16},
    {16, 16, 1, 4, 1, 32},
    {8, 16, 1, 8, 1, 16},
    {16, 8, 1, 4, 1, 16},
    {8, 16, 2, 4, 1, 32},
    {8, 8, 4, 4, 1, 64},
    {4, 8, 8, 4, 1, 128},
    {4, 4, 8, 4, 1, 64},
}};

// A CPU's driver is slow to compile each access to memory, so this has few.
constexpr Tiling cpu_tiling{8, 8, 1, 4, 1, 8};

// In cycles of one compute unit.
double cost(const Tiling& tiling, const ProductSize& size, const Target& target) {
  const double groups = static_cast<double>(size.batch) * tiles(size.rows, tiling.rows()) *
                        tiles(size.columns, tiling.columns());
  const double per_unit = std::ceil(groups / target.compute_units);
  const double products = tiling.rows() * tiling.columns() * tiling.depth;
  const double reads_per_product = 1.0 / tiling.block_m + 0.25 / tiling.block_n;
  const double busy = products / 128 * (1 + 2.5 * reads_per_product);
  const double waiting = 500;
  return tiles(size.depth, tiling.depth) *
         std::max(per_unit * busy, busy + waiting * std::ceil(per_unit / 3));
}

Tiling choose_tiling(const ProductSize& size, const Target& target) {
  if (auto o = forced("PT")) return {(*o)[0], (*o)[1], (*o)[2], (*o)[3], (*o)[4], (*o)[5]};
  if (target.software) return cpu_tiling;
  return *std::ranges::min_element(gpu_tilings, {}, [&](const Tiling& tiling) {
    const bool fits =
        tiling.threads() <= target.max_invocations && tiling.shared_bytes() <= target.shared_bytes;
    return fits ? cost(tiling, size, target) : INFINITY;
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
  product.define(context, shader, 4, tiling.depth);
  product.add(context, shader.finish(tiling.threads()), groups);
}

}  // namespace pumice::kernels
