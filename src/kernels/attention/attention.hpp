#pragma once

#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {

/// What one workgroup of flash attention takes: a tile of queries, through the keys block by block.
struct AttentionTile {
  int threads;
  int queries;
  int keys;
  /// The head sizes, padded, and the elements in each load.
  int key_size;
  int value_size;
  int load_width;
  /// How far apart the four keys are whose scores a thread takes together.
  int key_spread = 1;
  /// The kernel hides the padding in its last block by itself, and spares the others the test.
  bool hides_padding = false;
  /// The kernel sees to it that no rounding takes a mean of values beyond their range.
  bool keeps_range = false;
};

/// An attention node and its sizes. Heads count as part of the batch.
struct Attention {
  const Context& context;
  const Node& node;
  TensorId out;
  int rank = static_cast<int>(node.shape.size());
  Axis batch = Axis::of(sequence(0, rank - 2), node.shape);
  Expr queries = node.shape[rank - 2];
  Expr keys = node.inner[0];
  /// The head size: of a query and a key, and of a value.
  int key_size = static_cast<int>(node.inner[1].offset());
  int value_size = static_cast<int>(node.shape.back().offset());

  /// Defines what attention.glsl declares. Zeros follow the operands up to the tile's sizes.
  void define_inputs(Builder& shader, const AttentionTile& tile) const;
  /// Defines `open_limit` and `open_score`, as in coopmat_attention.glsl.
  void define_open_keys(Builder& shader, const AttentionTile& tile) const;
  /// Defines `store(batch, query, value_quad; result)`.
  void define_store(Builder& shader, const AttentionTile& tile = {}) const;
  /// Defines what query_tiles.glsl declares, and adds the kernel.
  void add_tiles(Builder& shader, const AttentionTile& tile) const;
  /// To choose kernels for. A cache that grows is taken not to be nearly empty.
  int64_t typical_keys() const;
  Expr flops() const { return batch.extent() * queries * keys * (2 * (key_size + value_size)); }
  /// For `add_chosen`.
  std::string problem(std::string_view kind, int64_t typical_queries) const;
};

/// For heads of any size.
void add_blocked_attention(const Attention& attention);
/// For a single query.
void add_decode_attention(const Attention& attention);
// For more. Each appends those of its tilings that suit the node and the device. They are defaults
// only if none before them is.
void offer_coopmat_attention(const Attention& attention, Candidates& candidates);
void offer_staged_attention(const Attention& attention, Candidates& candidates);
void offer_flash_attention(const Attention& attention, Candidates& candidates);

}  // namespace pumice::kernels
