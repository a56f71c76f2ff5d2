#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/matmul/matmul.hpp"
#include "kernels/matrices.hpp"

namespace pumice::kernels {
namespace {

/// In units of the device's matrices.
struct MatrixTiling {
  int subgroups_m;
  int subgroups_n;
  int slices;
  int block_m;
  int block_n;
  int steps;
};

// From 128 by 128 down to 16 by 16, for matrices of that size. Of some forty tried on an H100 over
// 54 convolutions and products, these come within 2% of the best on average. A second buffer of
// shared memory, or more tiles in flight, measured slower than one tile of twice the depth.
constexpr std::array<MatrixTiling, 10> matrix_tilings{{
    {4, 2, 1, 2, 4, 4},
    {8, 2, 1, 2, 2, 4},
    {8, 1, 1, 2, 2, 2},
    {4, 2, 2, 1, 2, 8},
    {4, 2, 1, 1, 2, 4},
    {4, 1, 1, 1, 2, 2},
    {2, 2, 4, 1, 1, 16},
    {2, 2, 2, 1, 1, 8},
    {1, 1, 16, 1, 1, 32},
    {1, 1, 8, 1, 1, 16},
}};

// A CPU's driver is slow to compile each access to memory, so this has few.
constexpr MatrixTiling cpu_matrix_tiling{2, 2, 1, 1, 1, 2};

struct Tile {
  MatrixTiling tiling;
  MatrixShape matrix;
  int subgroup_size;
  bool left_across = false;
  bool right_across = false;

  int rows() const { return tiling.subgroups_m * tiling.block_m * matrix.m; }
  int columns() const { return tiling.subgroups_n * tiling.block_n * matrix.n; }
  int depth() const { return tiling.steps * matrix.k; }
  int threads() const {
    return tiling.subgroups_m * tiling.subgroups_n * tiling.slices * subgroup_size;
  }
  int shared_bytes() const {
    const int strips = tiling.slices * tiling.subgroups_m * matrix.m * (columns() / 4 + 1);
    auto units = [&](int side, bool across) {
      return across ? depth() * (side / 8 | 1) : side * (depth() / 8 | 1);
    };
    return 16 * std::max(units(rows(), left_across) + units(columns(), right_across), strips);
  }
  bool fits(const Target& target) const {
    return threads() <= target.max_invocations && shared_bytes() <= target.shared_bytes &&
           threads() % (depth() / 8) == 0;
  }
};

// The constants are a least-squares fit to those measurements.
double nanoseconds(const Tile& tile, const ProductSize& size, const Target& target) {
  const double area = tile.rows() * tile.columns();
  const double loaded = (tile.rows() + tile.columns()) * tile.depth();

  return product_time({.rows = tile.rows(),
                       .columns = tile.columns(),
                       .depth = tile.depth(),
                       .registers = area * tile.tiling.slices + loaded / 2 + 48 * tile.threads(),
                       .busy_per_step = loaded / 32.3 + area * tile.depth() / 5050,
                       .busy_to_finish = area * (0.061 + 0.113 * tile.tiling.slices),
                       .wait_per_step = 489,
                       .wait_to_finish = 707},
                      size, target);
}

// Whether the operand is contiguous along its side and not along the depth, as `b` is in `a @ b`.
bool runs_across(const Context& context, const Product& product, const Term& operand,
                 const Axis& side) {
  if (operand.op() != Op::load || side.dims.empty() || product.depth.dims.size() != 1) return false;
  const std::vector<double> strides = context.strides(operand, product.node.domain().size());
  return strides[side.dims.back()] == 1 && strides[product.depth.dims[0]] != 1;
}

std::optional<Tile> choose_tile(const ProductSize& size, const Target& target, bool left_across,
                                bool right_across) {
  const auto matrix = best_matrix_shape(target);
  if (!matrix) return std::nullopt;
  if (target.software) return Tile{cpu_matrix_tiling, *matrix, target.subgroup_size};
  std::optional<Tile> best;
  for (const MatrixTiling& tiling : matrix_tilings) {
    const Tile tile{tiling, *matrix, target.subgroup_size, left_across, right_across};
    if (!tile.fits(target)) continue;
    if (!best || nanoseconds(tile, size, target) < nanoseconds(*best, size, target)) best = tile;
  }
  return best;
}

}  // namespace

bool add_matrix_product(const Context& context, const Product& product, const ProductSize& size) {
  const bool left_across = runs_across(context, product, product.left, product.rows);
  const bool right_across = runs_across(context, product, product.right, product.columns);
  const auto tile = choose_tile(size, context.target, left_across, right_across);
  if (!tile) return false;
  Builder shader = context.shader("matrix_product", matrix_needs(context.target));
  define_matrix_shape(shader, tile->matrix);
  shader.constant("SUBGROUPS_M", tile->tiling.subgroups_m);
  shader.constant("SUBGROUPS_N", tile->tiling.subgroups_n);
  shader.constant("SLICES", tile->tiling.slices);
  shader.constant("BLOCK_M", tile->tiling.block_m);
  shader.constant("BLOCK_N", tile->tiling.block_n);
  shader.constant("TILE_DEPTH", tile->depth());

  const Expr groups = product.define_grid(shader, tile->rows(), tile->columns());
  shader.constant("LEFT_ACROSS", int{left_across});
  shader.constant("RIGHT_ACROSS", int{right_across});
  auto operand = [&](const Term& term, const Axis& side, bool across, int lines) {
    return across ? product.across_depth(term, side, 8, tile->depth(), lines)
                  : product.along_depth(term, side, 8, tile->depth());
  };
  shader.read_halves("left", operand(product.left, product.rows, left_across, tile->rows()));
  shader.read_halves("right",
                     operand(product.right, product.columns, right_across, tile->columns()));
  product.define_result(context, shader, product.node.body);
  product.add(context, shader.finish(tile->threads()), groups);
  return true;
}

}  // namespace pumice::kernels
