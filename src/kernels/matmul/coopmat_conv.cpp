// Convolution on matrix cores that loads each pixel once for all the taps of its window.
#include "kernels/matmul/coopmat_tiling.hpp"
#include "kernels/matmul/window.hpp"

namespace pumice::kernels {
namespace {

// Here `k_steps` counts channels, as each step takes all the taps.
constexpr CoopmatTiling coopmat_conv_tilings[] = {
    {.subgroups_m = 8, .subgroups_n = 1, .block_m = 4, .block_n = 4, .k_steps = 1},
    {.subgroups_m = 4, .subgroups_n = 1, .block_m = 4, .block_n = 4, .k_steps = 1},
    {.subgroups_m = 4, .subgroups_n = 1, .block_m = 4, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 4, .subgroups_n = 1, .block_m = 4, .block_n = 2, .k_steps = 1},
    {.subgroups_m = 4, .subgroups_n = 1, .block_m = 2, .block_n = 2, .k_steps = 2},
    {.subgroups_m = 4, .subgroups_n = 2, .block_m = 1, .block_n = 1, .k_steps = 2},
    {.subgroups_m = 4, .subgroups_n = 1, .block_m = 2, .block_n = 1, .k_steps = 2},
};

/// A tile as a rectangle of pixels: one matrix wide, or else one row.
struct CoopmatConv {
  const Matmul& matmul;
  Window window;
  CoopmatTile tile;
  int tile_x = window.y.taps > 1 ? tile.matrix.m : tile.m;
  int tile_y = tile.m / tile_x;
  int patch_pixels = (tile_y + window.y.halo()) * (tile_x + window.x.halo());
  /// Of tiles: by image, down and across.
  Shape grid{window.images.extent(), ceil_div(window.y.size, tile_y),
             ceil_div(window.x.size, tile_x)};
  Expr octets = round_up(max(window.channels.extent(), 1), tile.k) / 8;

  int operand_units() const {
    return patch_pixels * (tile.k / 8 | 1) + tile.n * (window.taps() * tile.k / 8 | 1);
  }
  Term image() const;
  Term filters() const;
  void add() const;
};

// A depends only on the pixel plus its tap, so a pixel beyond the result's last stands for both.
Term CoopmatConv::image() const {
  Index index(matmul.node.domain().size());
  matmul.batch.place(argument(0, matmul.batch.extent()), index);
  window.images.place(argument(1, grid[0]), index);
  Expr inside = window.channels.place(8 * argument(4, octets) + component(8), index);
  const auto place = [&](const Window::Direction& along, int number, const Expr& covered) {
    if (along.dim < 0) return;
    index[along.dim] = argument(number, covered + along.halo());
    inside = both(inside, less(index[along.dim], along.size + along.halo()));
  };
  place(window.y, 2, grid[1] * tile_y);
  place(window.x, 3, grid[2] * tile_x);
  return masked(matmul.a, index, inside);
}

Term CoopmatConv::filters() const {
  Index index(matmul.node.domain().size());
  matmul.batch.place(argument(0, matmul.batch.extent()), index);
  const Expr is_filter = matmul.n.place(argument(1, matmul.n.extent()), index);
  const Expr tap = argument(2, window.taps());
  if (window.y.tap >= 0) index[window.y.tap] = tap / window.x.taps;
  index[window.x.tap] = tap % window.x.taps;
  const Expr is_channel = window.channels.place(8 * argument(3, octets) + component(8), index);
  return masked(matmul.b, index, both(is_filter, is_channel));
}

void CoopmatConv::add() const {
  Builder shader = matmul.context.shader("coopmat_conv", matrix_needs(matmul.context.target));
  shader.constant("TILE_X", tile_x);
  shader.constant("TAPS_Y", window.y.taps);
  shader.constant("TAPS_X", window.x.taps);
  shader.constant("DILATION_Y", window.y.dilation);
  shader.constant("DILATION_X", window.x.dilation);
  const Expr groups = matmul.define_grid(shader, tile.m, tile.n, numel(grid));
  shader.param("channel_count", window.channels.extent());
  shader.param("size_y", window.y.size);
  shader.param("size_x", window.x.size);
  const Index at = unflatten(argument(0, numel(grid) * tile.m) / tile.m, grid);
  const Expr corner = choose(less(component(), 2), at[1] * tile_y, at[2] * tile_x);
  shader.read("corner_of", Term::index(choose(less(component(), 1), at[0], corner)));
  shader.read_halves("load_a", image());
  shader.read_halves("load_b", filters());
  tile.define(matmul, shader, tile.is_large(), window.taps());
  matmul.add(shader.finish(tile.threads), groups);
}

}  // namespace

void offer_coopmat_conv(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Context& context = matmul.context;
  const auto window = Window::of(matmul);
  if (!window) return;
  for (const MatrixShape& matrix : half_matrix_shapes(matmul)) {
    for (const CoopmatTiling& tiling : coopmat_conv_tilings) {
      const CoopmatConv conv{
          matmul, *window, {tiling, matrix, matrix_subgroup_size(context.target)}};
      const CoopmatTile& tile = conv.tile;
      if (!tile.fits(context.target, conv.operand_units())) continue;
      // Rectangles that overhang the image count in full.
      GemmSize covered = size;
      covered.m = size.m * tile.m * context.estimate(numel(conv.grid)) /
                  context.estimate(max(matmul.m.extent(), 1));
      const int loads = (conv.patch_pixels + tile.n * window->taps()) * tile.k;
      candidates.push_back(estimated(
          {.name = tile.name("coopmat_conv"),
           .add = [conv] { conv.add(); },
           .by_default = !context.target.software && matrix.sums == DType::float32},
          tile.for_costs(loads, window->taps()), coopmat_conv_costs, covered, context.target));
    }
  }
}

}  // namespace pumice::kernels
