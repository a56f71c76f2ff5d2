#pragma once

#include <map>

#include "kernels/matmul/gemv.hpp"

namespace pumice::kernels {

/// Split-K ends in a dispatch that only adds up the parts. Where a norm reads the result, the norm
/// adds them as it loads. Other readers get the sum from a map, which runs beside the norm.
class OpenSums {
 public:
  OpenSums(const Graph& graph, const Target& target, const std::vector<GemvFusion>& fusions,
           bool is_enabled);

  /// As `add_node`, for the nodes of the graph in their order.
  void add(Context context, NodeId id);

 private:
  const Graph& graph_;
  /// By node: how many norms could add up its parts, and how many others read it.
  std::vector<int> norms_;
  std::vector<int> others_;
  /// By norm: the matmul that it could do so for.
  std::map<NodeId, NodeId> sources_;
  std::map<NodeId, Term> formulas_;
};

}  // namespace pumice::kernels
