#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/product.hpp"
#include "kernels/tuning.hpp"

namespace pumice::kernels {
namespace {

/// In units of the device's matrices.
struct Tiling {
  int subgroups_m;
  int subgroups_n;
  int slices;
  int block_m;
  int block_n;
  int steps;
  int buffers;
};

constexpr std::array<Tiling, 9> tilings{{
    {2, 2, 1, 4, 4, 2, 1},
    {4, 2, 1, 2, 4, 2, 1},
    {4, 1, 1, 2, 4, 2, 1},
    {4, 1, 1, 2, 2, 2, 1},
    {2, 2, 1, 2, 2, 4, 2},
    {2, 2, 2, 2, 2, 4, 2},
    {1, 2, 4, 2, 2, 4, 2},
    {1, 1, 8, 2, 2, 8, 2},
    {1, 1, 8, 1, 1, 16, 2},
}};

// A CPU's driver is slow to compile each access to memory, so this has few.
constexpr Tiling cpu_tiling{2, 2, 1, 1, 1, 2, 1};

struct Tile {
  Tiling tiling;
  MatrixShape matrix;
  int subgroup_size;

  int rows() const { return tiling.subgroups_m * tiling.block_m * matrix.m; }
  int columns() const { return tiling.subgroups_n * tiling.block_n * matrix.n; }
  int depth() const { return tiling.steps * matrix.k; }
  int threads() const {
    return tiling.subgroups_m * tiling.subgroups_n * tiling.slices * subgroup_size;
  }
  int shared_bytes() const {
    const int strips = tiling.slices * tiling.subgroups_m * matrix.m * (columns() / 4 + 1);
    return 16 * std::max(tiling.buffers * (rows() + columns()) * (depth() / 8 + 1), strips);
  }
  bool fits(const Target& target) const {
    return threads() <= target.max_invocations && shared_bytes() <= target.shared_bytes &&
           threads() % (depth() / 8) == 0;
  }
};

// In cycles of one compute unit.
double cost(const Tile& tile, const ProductSize& size, const Target& target) {
  const double groups = static_cast<double>(size.batch) * tiles(size.rows, tile.rows()) *
                        tiles(size.columns, tile.columns());
  const double per_unit = std::ceil(groups / target.compute_units);
  const double moving = (tile.rows() + tile.columns()) * tile.depth() * 2 / 40.0;
  const double multiplying = tile.rows() * tile.columns() * tile.depth() / 1000.0;
  const double waiting = 600.0;
  const double busy = std::max(moving, multiplying);
  const double finishing = tile.rows() * tile.columns() * tile.tiling.slices / 16.0;
  return tiles(size.depth, tile.depth()) *
             std::max(per_unit * busy, waiting * std::ceil(per_unit / 3)) +
         per_unit * finishing;
}

std::optional<Tile> choose_tile(const ProductSize& size, const Target& target) {
  const auto matrix = best_matrix_shape(target);
  if (!matrix) return std::nullopt;
  if (auto o = forced("PM")) {
    return Tile{{(*o)[0], (*o)[1], (*o)[2], (*o)[3], (*o)[4], (*o)[5], (*o)[6]},
                *matrix,
                target.subgroup_size};
  }
  if (target.software) return Tile{cpu_tiling, *matrix, target.subgroup_size};
  std::optional<Tile> best;
  for (const Tiling& tiling : tilings) {
    const Tile tile{tiling, *matrix, target.subgroup_size};
    if (tile.fits(target) && (!best || cost(tile, size, target) < cost(*best, size, target)))
      best = tile;
  }
  return best;
}

}  // namespace

std::optional<MatrixShape> best_matrix_shape(const Target& target) {
  std::optional<MatrixShape> best;
  if (target.tier < Tier::matrix) return best;
  for (const MatrixShape& shape : target.matrix_shapes) {
    if (shape.k % 8 != 0 || shape.n % 4 != 0) continue;
    if (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k) best = shape;
  }
  return best;
}

void define_matrix_shape(Builder& shader, const MatrixShape& matrix) {
  shader.constant("MATRIX_M", matrix.m);
  shader.constant("MATRIX_N", matrix.n);
  shader.constant("MATRIX_K", matrix.k);
}

bool add_matrix_product(const Context& context, const Product& product, const ProductSize& size) {
  const auto tile = choose_tile(size, context.target);
  if (!tile) return false;
  Builder shader = context.shader("matrix_product", Tier::matrix);
  define_matrix_shape(shader, tile->matrix);
  shader.constant("SUBGROUPS_M", tile->tiling.subgroups_m);
  shader.constant("SUBGROUPS_N", tile->tiling.subgroups_n);
  shader.constant("SLICES", tile->tiling.slices);
  shader.constant("BLOCK_M", tile->tiling.block_m);
  shader.constant("BLOCK_N", tile->tiling.block_n);
  shader.constant("TILE_DEPTH", tile->depth());
  shader.constant("BUFFERS", tile->tiling.buffers);
  const Expr groups = product.define_grid(shader, tile->rows(), tile->columns());
  product.define(context, shader, 8, tile->depth());
  product.add(context, shader.finish(tile->threads()), groups);
  return true;
}

}  // namespace pumice::kernels
