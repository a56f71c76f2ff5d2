#pragma once

#include "kernels/matmul/matmul.hpp"

namespace pumice::kernels {

/// A product with one row takes about as long as a dispatch does, so it computes its neighbours in
/// the graph too. Their results then never reach memory.
struct Companions {
  /// The norm whose result is the row.
  std::optional<NodeId> norm;
  /// A product of the same row that only this one's body reads, as in a gated MLP.
  std::optional<NodeId> gate;
};

/// By node. Whether a product has one row depends on the plan's sizes, so no pass can decide this.
std::vector<Companions> find_companions(const Context& context, const Graph& graph);

/// The bits that each element of the right operand takes in a chunk of 16 bytes.
int bits_per_weight(const Context& context, const Product& product);

/// `norm` and `gate` may be null. The gate's tensor is `Product::out`.
void add_vector_product(const Context& context, const Product& product, const Node* norm,
                        const Product* gate);

}  // namespace pumice::kernels
