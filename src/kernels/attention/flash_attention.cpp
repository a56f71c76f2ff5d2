// Flash attention: a workgroup takes a tile of queries through all the keys, block by block.
#include <algorithm>
#include <array>

#include "ir/fail.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/coopmat.hpp"

namespace pumice::kernels {
namespace {

/// What one workgroup takes.
struct AttentionTile {
  int threads;
  int queries;
  int keys;
  /// The head sizes, padded, and the elements in each load.
  int key_size;
  int value_size;
  int load_width;
};

void add_tiles(const Attention& attention, Builder& shader, const AttentionTile& tile) {
  const Context& context = attention.context;
  // lavapipe silently ends a thread's loops after 65535 rounds in all.
  const int rounds =
      (tile.key_size + tile.value_size) / 4 * (tile.threads + tile.keys) / tile.threads +
      tile.keys + 8;
  const int64_t most_keys = int64_t{60000} / rounds * tile.keys;
  if (context.target.software && !context.shapes.holds(less_equal(attention.keys, most_keys))) {
    fail<UnsupportedError>(
        "a software device takes at most {} keys in this attention, unless fusion is off",
        most_keys);
  }
  const Expr query_tiles = ceil_div(attention.queries, tile.queries);
  const Expr groups = attention.batch.extent() * query_tiles;
  shader.constant("TILE_QUERIES", tile.queries);
  shader.constant("VALUE_QUADS", (attention.value_size + 3) / 4);
  shader.param("query_count", attention.queries);
  shader.param("query_tiles", query_tiles);
  shader.param("tile_count", groups);
  attention.define_inputs(shader, tile.keys, tile.key_size, tile.value_size, tile.load_width);
  attention.define_store(shader);
  context.add("attention", shader.finish(tile.threads), groups, attention.flops());
}

// Whether tiles of this many queries would leave part of the device idle.
bool idles_with(const Attention& attention, int tile_queries) {
  const int64_t typical = attention.context.class_size(attention.queries);
  return attention.context.estimate(attention.batch.extent() * ceil_div(typical, tile_queries)) <
         attention.context.target.compute_units;
}

int rounded(int size, int multiple) { return (size + multiple - 1) / multiple * multiple; }

/// A grid of subgroups, and the keys to a block in matrices.
struct CoopmatAttentionTiling {
  int down;
  int across;
  int key_matrices;
};

// The first that fits the device, and fills it, is the default.
constexpr std::array<CoopmatAttentionTiling, 5> coopmat_attention_tilings{{
    {.down = 4, .across = 2, .key_matrices = 4},
    {.down = 2, .across = 2, .key_matrices = 4},
    {.down = 1, .across = 4, .key_matrices = 8},
    {.down = 1, .across = 4, .key_matrices = 4},
    {.down = 1, .across = 2, .key_matrices = 2},
}};

void offer_coopmat_attention(const Attention& attention, Candidates& candidates) {
  const Target& target = attention.context.target;
  const auto matrix = best_matrix_shape(target);
  if (!matrix || !attention.node.half_operands) return;
  for (const CoopmatAttentionTiling& tiling : coopmat_attention_tilings) {
    const AttentionTile tile{.threads = tiling.down * tiling.across * target.subgroup_size,
                             .queries = tiling.down * matrix->m,
                             .keys = tiling.key_matrices * matrix->n,
                             .key_size = rounded(attention.key_size, matrix->k),
                             .value_size = rounded(attention.value_size, matrix->n),
                             .load_width = 8};
    const auto [threads, queries, keys, key_size, value_size, load_width] = tile;
    const int team = threads / queries;
    const int in_loop = std::max(keys * (key_size / 8 + 1), queries * (keys / 8 + 1)) +
                        keys * (value_size / 8 + 1) + queries * (keys / 4 + 1 + matrix->n / 4);
    const int units = std::max(in_loop, queries * (std::max(key_size / 8, value_size / 4) + 1));
    const bool fits = threads <= target.max_invocations && 16 * units <= target.shared_bytes &&
                      team >= 1 && team <= target.subgroup_size && keys % (8 * team) == 0 &&
                      keys % matrix->k == 0;
    if (!fits) continue;
    const auto add = [&attention, matrix, tile, team] {
      Builder shader =
          attention.context.shader("coopmat_attention", matrix_needs(attention.context.target));
      define_matrix_shape(shader, *matrix);
      shader.constant("TEAM", team);
      shader.constant("TILE_KEYS", tile.keys);
      shader.constant("KEY_SIZE", tile.key_size);
      shader.constant("VALUE_SIZE", tile.value_size);
      add_tiles(attention, shader, tile);
    };
    candidates.push_back(
        {.name = fmt::format("coopmat_attention/{}x{}", queries, keys),
         .estimate = static_cast<double>(candidates.size()),
         .add = add,
         .by_default = target.software ? &tiling == &coopmat_attention_tilings.back()
                                       : tiling.down == 1 || !idles_with(attention, 2 * queries)});
  }
}

struct FlashTiling {
  int threads;
  int team;
  /// Queries to a team.
  int rows;
};

// The first that fits the device, and fills it, is the default.
constexpr std::array<FlashTiling, 6> flash_tilings{{
    {.threads = 256, .team = 16, .rows = 4},
    {.threads = 128, .team = 16, .rows = 4},
    {.threads = 128, .team = 16, .rows = 2},
    {.threads = 64, .team = 8, .rows = 2},
    {.threads = 32, .team = 4, .rows = 2},
    {.threads = 8, .team = 1, .rows = 1},
}};

void offer_flash_attention(const Attention& attention, Candidates& candidates) {
  const Target& target = attention.context.target;
  for (const FlashTiling& tiling : flash_tilings) {
    const AttentionTile tile{.threads = tiling.threads,
                             .queries = tiling.threads / tiling.team * tiling.rows,
                             .keys = 4 * tiling.team,
                             .key_size = rounded(attention.key_size, 4),
                             .value_size = rounded(attention.value_size, 4),
                             .load_width = 4};
    const int units = tile.queries * (tile.key_size / 4 + 1 + tiling.team) +
                      tile.keys * (std::max(tile.key_size, tile.value_size) / 4 + 1) + tile.threads;
    if (tile.threads > target.max_invocations || 16 * units > target.shared_bytes) continue;
    const auto add = [&attention, &tiling, tile] {
      const Context& context = attention.context;
      Builder shader = context.shader("flash_attention", context.team_needs(tile.threads));
      shader.constant("TEAM", tiling.team);
      shader.constant("ROWS", tiling.rows);
      shader.constant("KEY_QUADS", tile.key_size / 4);
      add_tiles(attention, shader, tile);
    };
    candidates.push_back({.name = fmt::format("flash_attention/{}x{}", tile.queries, tile.keys),
                          .estimate = static_cast<double>(candidates.size()),
                          .add = add,
                          .by_default = tile.queries <= 16 ||
                                        !(target.software || idles_with(attention, tile.queries))});
  }
}

}  // namespace

void add_flash_attention(const Attention& attention) {
  Candidates candidates;
  offer_coopmat_attention(attention, candidates);
  offer_flash_attention(attention, candidates);
  if (candidates.empty()) {
    fail<UnsupportedError>("attention over keys of size {} needs more shared memory",
                           attention.key_size);
  }
  const Context& context = attention.context;
  add_chosen(context, attention.problem("attention", context.class_size(attention.queries)),
             std::move(candidates));
}

}  // namespace pumice::kernels
