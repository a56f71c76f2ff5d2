#pragma once

#include "kernels/matmul/matmul.hpp"

namespace pumice::kernels {

/// The neighbours in the graph that a GEMV's kernel computes too. A GEMV takes about as long as a
/// dispatch does, so each one saved counts.
struct GemvFusion {
  /// The norm or the map whose result is A.
  std::optional<NodeId> prologue;
  /// A second GEMV of the same A that only this one's epilogue reads, as in a gated MLP.
  std::optional<NodeId> gate;
  /// The node is a prologue or a gate of all its readers, and has no kernel of its own.
  bool is_absorbed = false;
};

/// By node. Whether M is 1 depends on the plan's sizes, so no pass can decide this.
std::vector<GemvFusion> find_gemv_fusions(const Context& context, const Graph& graph);

/// The bits that each element of B takes as the GEMV reads it.
int bits_per_weight(const Matmul& matmul);

/// `prologue` and `gate` may be null. The gate's tensor is its `Matmul::out`.
void add_gemv(const Matmul& matmul, const Node* prologue, const Matmul* gate);

}  // namespace pumice::kernels
