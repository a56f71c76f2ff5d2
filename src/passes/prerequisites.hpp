#pragma once

#include <vector>

#include "ir/graph/graph.hpp"

namespace pumice::passes {

/// What must run before each node: its inputs, and all else that reads what it overwrites.
class Prerequisites {
 public:
  explicit Prerequisites(const Graph& graph);

  /// Takes note that a node has changed.
  void refresh(const Graph& graph, NodeId id);
  std::vector<NodeId> of(NodeId id) const;
  bool waits_for_itself(NodeId id) const;

 private:
  std::vector<std::vector<NodeId>> inputs_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::optional<NodeId>> overwrites_;
};

}  // namespace pumice::passes
