// Attention for many queries, a tile of them to a workgroup.
#include <algorithm>
#include <array>

#include "ir/fail.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/matrices.hpp"

namespace pumice::kernels {
namespace {

void add_tiles(const Attention& attention, Builder& shader, int threads, int tile_queries,
               int tile_keys, int padded_depth, int padded_width, int lanes) {
  const Context& context = attention.context;
  // lavapipe silently ends a thread's loops after 65535 rounds in all.
  const int rounds =
      (padded_depth + padded_width) / 4 * (threads + tile_keys) / threads + tile_keys + 8;
  const int64_t most_keys = int64_t{60000} / rounds * tile_keys;
  if (context.target.software && !context.shapes.holds(less_equal(attention.keys, most_keys))) {
    fail<UnsupportedError>(
        "a software device takes at most {} keys in this attention, unless fusion is off",
        most_keys);
  }
  const Expr query_tiles = ceil_div(attention.queries, tile_queries);
  const Expr groups = attention.batch.extent() * query_tiles;
  shader.constant("TILE_QUERIES", tile_queries);
  shader.constant("VALUE_QUADS", (attention.width + 3) / 4);
  shader.param("query_count", attention.queries);
  shader.param("query_tiles", query_tiles);
  shader.param("tile_count", groups);
  attention.define_inputs(shader, tile_keys, padded_depth, padded_width, lanes);
  attention.define_store(shader);
  context.add("attention", shader.finish(threads), groups, attention.flops());
}

// Whether tiles of this many queries would leave part of the device idle.
bool idles_with(const Attention& attention, int tile_queries) {
  const int64_t typical = attention.context.class_size(attention.queries);
  return attention.context.estimate(attention.batch.extent() * ceil_div(typical, tile_queries)) <
         attention.context.target.compute_units;
}

int rounded(int size, int multiple) { return (size + multiple - 1) / multiple * multiple; }

}  // namespace

bool add_matrix_attention(const Attention& attention) {
  const Target& target = attention.context.target;
  const auto matrix = best_matrix_shape(target);
  if (!matrix || !attention.node.half_operands) return false;
  const int depth = rounded(attention.depth, matrix->k);
  const int width = rounded(attention.width, matrix->n);

  // Subgroups down and across, and keys to a block in matrices.
  std::vector<std::array<int, 3>> tilings{{4, 2, 4}, {2, 2, 4}, {1, 4, 8}, {1, 4, 4}, {1, 2, 2}};
  if (target.software) tilings = {{1, 2, 2}};
  for (const auto& [down, across, blocks] : tilings) {
    const int threads = down * across * target.subgroup_size;
    const int queries = down * matrix->m;
    const int keys = blocks * matrix->n;
    const int team = threads / queries;
    const int in_loop = std::max(keys * (depth / 8 + 1), queries * (keys / 8 + 1)) +
                        keys * (width / 8 + 1) + queries * (keys / 4 + 1 + matrix->n / 4);
    const int units = std::max(in_loop, queries * (std::max(depth / 8, width / 4) + 1));
    const bool fits = threads <= target.max_invocations && 16 * units <= target.shared_bytes &&
                      team >= 1 && team <= target.subgroup_size && keys % (8 * team) == 0 &&
                      keys % matrix->k == 0;
    if (!fits || (down > 1 && idles_with(attention, 2 * queries))) continue;

    Builder shader = attention.context.shader("matrix_attention", matrix_needs(target));
    define_matrix_shape(shader, *matrix);
    shader.constant("TEAM", team);
    shader.constant("TILE_KEYS", keys);
    shader.constant("DEPTH", depth);
    shader.constant("WIDTH", width);
    add_tiles(attention, shader, threads, queries, keys, depth, width, 8);
    return true;
  }
  return false;
}

void add_tiled_attention(const Attention& attention) {
  const Context& context = attention.context;
  const int depth_quads = (attention.depth + 3) / 4;
  const int value_quads = (attention.width + 3) / 4;

  // Threads, threads to a team, and queries to a team.
  constexpr std::array<std::array<int, 3>, 6> tilings{
      {{256, 16, 4}, {128, 16, 4}, {128, 16, 2}, {64, 8, 2}, {32, 4, 2}, {8, 1, 1}}};
  for (const auto& [threads, team, rows] : tilings) {
    const int queries = threads / team * rows;
    const int units = queries * (depth_quads + 1 + team) +
                      4 * team * (std::max(depth_quads, value_quads) + 1) + threads;
    if (threads > context.target.max_invocations || 16 * units > context.target.shared_bytes)
      continue;
    if (queries > 16 && (context.target.software || idles_with(attention, queries))) continue;

    Builder shader = context.shader("tiled_attention", context.team_needs(threads));
    shader.constant("TEAM", team);
    shader.constant("ROWS", rows);
    shader.constant("DEPTH_QUADS", depth_quads);
    add_tiles(attention, shader, threads, queries, 4 * team, 4 * depth_quads, 4 * value_quads, 4);
    return;
  }
  fail<UnsupportedError>("attention over keys of size {} needs more shared memory",
                         attention.depth);
}

}  // namespace pumice::kernels
