#include <algorithm>
#include <unordered_map>
#include <utility>

#include "passes/passes.hpp"
#include "passes/prerequisites.hpp"

namespace pumice::passes {
namespace {

Term renumber(const Term& term, const std::vector<NodeId>& renamed) {
  return rewrite(term, [&](const Term& part) {
    if (part.op() != Op::load) return part;
    return Term::load(renamed[part.node()], part.target(), part.exprs());
  });
}

// Depth first, without recursion, as a model may be tens of thousands of nodes deep.
std::vector<NodeId> dependency_order(const Graph& graph) {
  std::vector<std::pair<NodeId, bool>> stack;
  auto push_all = [&](std::vector<NodeId> ids) {
    std::ranges::sort(ids, std::greater{});
    for (NodeId id : ids) stack.emplace_back(id, false);
  };
  std::vector<NodeId> roots = graph.parameters();
  for (const NodeId result : graph.results()) roots.push_back(result);
  push_all(roots);

  const Prerequisites prerequisites(graph);
  std::vector<NodeId> order;
  std::vector<bool> seen(graph.nodes.size());
  while (!stack.empty()) {
    const auto [id, ready] = stack.back();
    stack.pop_back();
    if (ready) order.push_back(id);
    if (seen[id]) continue;
    seen[id] = true;
    stack.emplace_back(id, true);
    push_all(prerequisites.of(id));
  }
  return order;
}

}  // namespace

void compact(Graph& graph) {
  const std::vector<NodeId> order = dependency_order(graph);
  const std::vector<bool> is_output = mark_outputs(graph);
  std::vector<Node> old = std::exchange(graph.nodes, {});
  std::vector<NodeId> renamed(old.size());
  std::unordered_map<uint64_t, NodeId> computed;
  for (NodeId id : order) {
    Node& node = old[id];
    node.transform([&](const Term& term) { return renumber(term, renamed); });
    if (node.overwrites) node.overwrites = renamed[*node.overwrites];
    if (node.kind != Kind::input && node.kind != Kind::weight && !is_output[id]) {
      const auto [twin, is_new] = computed.emplace(node.fingerprint(), graph.nodes.size());
      renamed[id] = twin->second;
      if (!is_new) continue;
    }
    renamed[id] = graph.add(std::move(node));
    if (is_output[id]) graph.nodes.back().constant = false;
  }
  for (Endpoint& input : graph.inputs) input.node = renamed[input.node];
  for (StateTensor& state : graph.states) state.before = renamed[state.before];
  for (NodeId* result : graph.result_fields()) *result = renamed[*result];
}

}  // namespace pumice::passes
