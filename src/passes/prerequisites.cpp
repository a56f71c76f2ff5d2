#include "passes/prerequisites.hpp"

namespace pumice::passes {

Prerequisites::Prerequisites(const Graph& graph)
    : inputs_(graph.nodes.size()), readers_(inputs_.size()), overwrites_(inputs_.size()) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) refresh(graph, id);
}

void Prerequisites::refresh(const Graph& graph, NodeId id) {
  for (const NodeId input : inputs_[id]) std::erase(readers_[input], id);
  inputs_[id] = graph.nodes[id].inputs();
  for (const NodeId input : inputs_[id]) readers_[input].push_back(id);
  overwrites_[id] = graph.nodes[id].overwrites;
}

std::vector<NodeId> Prerequisites::of(NodeId id) const {
  std::vector<NodeId> all = inputs_[id];
  if (const auto old = overwrites_[id]) {
    all.push_back(*old);
    all.insert(all.end(), readers_[*old].begin(), readers_[*old].end());
    std::erase(all, id);
  }
  return all;
}

bool Prerequisites::waits_for_itself(NodeId id) const {
  std::vector<bool> seen(inputs_.size());
  for (std::vector<NodeId> stack = of(id); !stack.empty() && !seen[id];) {
    const NodeId next = stack.back();
    stack.pop_back();
    if (seen[next]) continue;
    seen[next] = true;
    for (const NodeId earlier : of(next)) stack.push_back(earlier);
  }
  return seen[id];
}

}  // namespace pumice::passes
