// Flash attention on matrix cores, with the scores staged in shared memory.
#include <algorithm>
#include <array>

#include "kernels/attention/attention.hpp"
#include "kernels/coopmat.hpp"
#include "kernels/hardware.hpp"

namespace pumice::kernels {
namespace {

// Whether tiles of this many queries would leave part of the device idle.
bool idles_with(const Attention& attention, int tile_queries) {
  const int64_t typical = attention.context.class_size(attention.queries);
  return attention.context.estimate(attention.batch.extent() * ceil_div(typical, tile_queries)) <
         attention.context.target.compute_units;
}

int rounded(int size, int multiple) { return (size + multiple - 1) / multiple * multiple; }

/// A grid of subgroups, and the keys to a block in matrices.
struct StagedTiling {
  int down;
  int across;
  int key_matrices;
};

// The first that fits the device, and fills it, is the default.
constexpr std::array<StagedTiling, 5> staged_attention_tilings{{
    {.down = 4, .across = 2, .key_matrices = 4},
    {.down = 2, .across = 2, .key_matrices = 4},
    {.down = 1, .across = 4, .key_matrices = 8},
    {.down = 1, .across = 4, .key_matrices = 4},
    {.down = 1, .across = 2, .key_matrices = 2},
}};

}  // namespace

void offer_staged_attention(const Attention& attention, Candidates& candidates) {
  const Target& target = attention.context.target;
  const auto matrix = best_matrix_shape(target);
  if (!matrix || !attention.node.half_operands) return;
  const int subgroup = matrix_subgroup_size(target);
  const bool by_default = std::ranges::none_of(candidates, &Candidate::by_default);
  for (const StagedTiling& tiling : staged_attention_tilings) {
    const AttentionTile tile{.threads = tiling.down * tiling.across * subgroup,
                             .queries = tiling.down * matrix->m,
                             .keys = tiling.key_matrices * matrix->n,
                             .key_size = rounded(attention.key_size, matrix->k),
                             .value_size = rounded(attention.value_size, matrix->n),
                             .load_width = 8};
    const int threads = tile.threads;
    const int queries = tile.queries;
    const int keys = tile.keys;
    const int key_size = tile.key_size;
    const int value_size = tile.value_size;
    const int team = threads / queries;
    const int in_loop = std::max(keys * (key_size / 8 + 1), queries * (keys / 8 + 1)) +
                        keys * (value_size / 8 + 1) + queries * (keys / 4 + 1 + matrix->n / 4);
    const int units = std::max(in_loop, queries * (std::max(key_size / 8, value_size / 4) + 1));
    const bool fits = threads <= target.max_invocations && 16 * units <= target.shared_bytes &&
                      team >= 1 && team <= subgroup && keys % (8 * team) == 0 &&
                      keys % matrix->k == 0;
    if (!fits) continue;
    const bool likely = target.software ? &tiling == &staged_attention_tilings.back()
                                        : tiling.down == 1 || !idles_with(attention, 2 * queries);
    const double sums = double(matrix->m * value_size) / tiling.across / subgroup;
    const double registers = sums +
                             matrix_operand_registers(target, *matrix) * key_size / matrix->k +
                             0.75 * keys * (key_size + value_size) / threads + 56;
    const auto add = [&attention, matrix, tile, team] {
      Builder shader =
          attention.context.shader("staged_attention", matrix_needs(attention.context.target));
      define_matrix_shape(shader, *matrix);
      shader.constant("TEAM", team);
      shader.constant("TILE_KEYS", tile.keys);
      shader.constant("KEY_SIZE", tile.key_size);
      shader.constant("VALUE_SIZE", tile.value_size);
      attention.add_tiles(shader, tile);
    };
    candidates.push_back({.name = fmt::format("staged_attention/{}x{}", queries, keys),
                          .estimate = static_cast<double>(candidates.size()),
                          .add = add,
                          .by_default = by_default && likely &&
                                        hides_waits(target, threads, subgroup, 16 * units) &&
                                        registers <= matrix_registers_per_thread(target)});
  }
}

}  // namespace pumice::kernels
