#pragma once

#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {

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

  /// Defines what attention.glsl declares. Operands are read in chunks of `width` elements, and
  /// zeros follow them up to the padded sizes.
  void define_inputs(Builder& shader, int tile_keys, int padded_key_size, int padded_value_size,
                     int width) const;
  /// Defines `store(batch, query, value_quad; result)`.
  void define_store(Builder& shader) const;
  Expr flops() const { return batch.extent() * queries * keys * (2 * (key_size + value_size)); }
  /// For `add_chosen`.
  std::string problem(std::string_view kind, int64_t typical_queries) const;
};

/// For a single query.
void add_decode_attention(const Attention& attention);
void add_flash_attention(const Attention& attention);

}  // namespace pumice::kernels
