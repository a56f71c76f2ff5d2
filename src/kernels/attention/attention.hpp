#pragma once

#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {

/// An attention node, with the sizes of its keys and values.
struct Attention {
  const Context& context;
  const Node& node;
  TensorId out;
  int rank = static_cast<int>(node.shape.size());
  Axis batch = Axis::of(sequence(0, rank - 2), node.shape);
  Expr queries = node.shape[rank - 2];
  Expr keys = node.inner[0];
  int depth = static_cast<int>(node.inner[1].offset());
  int width = static_cast<int>(node.shape.back().offset());

  /// Defines what attention.glsl declares. Operands are read `lanes` at a time, up to the padded
  /// sizes.
  void define_inputs(Builder& shader, int tile_keys, int padded_depth, int padded_width,
                     int lanes) const;
  /// Defines `store(batch, query, value_quad; mixed)`.
  void define_store(Builder& shader) const;
  Expr flops() const { return batch.extent() * queries * keys * (2 * (depth + width)); }
};

/// For a single query.
void add_vector_attention(const Attention& attention);
/// False where the device's cooperative matrices do not suit.
bool add_matrix_attention(const Attention& attention);
void add_tiled_attention(const Attention& attention);

}  // namespace pumice::kernels
