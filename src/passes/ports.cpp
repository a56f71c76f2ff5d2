// The edges of a model, where tensors are dense buffers of their declared dtype.
#include <algorithm>
#include <ranges>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

bool can_be_dense(const Node& node) {
  if (node.kind == Kind::map || node.kind == Kind::reduce) return true;
  if (node.operands.empty() || node.shape.empty()) return false;
  const int dim = last_long_dim(node.shape);
  return can_pack(node, dim) && node.shape[dim] % 4 == 0;
}

}  // namespace

void copy_outputs(Graph& graph) {
  for (NodeId* result : graph.result_fields()) *result = add_copy(graph, *result);
}

void write_outputs_in_place(Graph& graph) {
  std::vector<bool> taken = mark_outputs(graph);
  // States first: one that the model also returns should be updated in place, and then copied.
  for (NodeId* result : graph.result_fields() | std::views::reverse) {
    // An image rounds what it is given, so nothing else may read the result from there.
    const auto is_image = [&](const Endpoint& output) {
      return &output.node == result && output.port.pixels != Pixels::none;
    };
    if (std::ranges::any_of(graph.outputs, is_image)) continue;
    const Node& copy = graph.nodes[*result];
    if (copy.kind != Kind::map || copy.body.op() != Op::load) continue;
    const NodeId id = copy.body.node();
    Node& source = graph.nodes[id];
    if (taken[id] || source.constant || source.dtype != copy.dtype || !can_be_dense(source))
      continue;
    if (numel(source.shape) != numel(copy.shape)) continue;
    if (flatten(copy.body.exprs(), source.shape) != flatten(variables(copy.shape), copy.shape))
      continue;
    add_sources(source, copy);
    *result = id;
    taken[id] = true;
  }
}

void copy_caller_ports(Graph& graph) {
  const auto count = static_cast<NodeId>(graph.nodes.size());
  std::vector<NodeId> copies(count, -1);
  for (const Endpoint& input : graph.inputs) copies[input.node] = add_copy(graph, input.node);
  for (NodeId id = 0; id < count; ++id) {
    for (NodeId input : graph.nodes[id].inputs()) {
      if (copies[input] < 0) continue;
      replace_loads(graph.nodes[id], input,
                    [&](const Index& index) { return graph.load(copies[input], index); });
    }
  }
  for (Endpoint& output : graph.outputs) output.node = add_copy(graph, output.node);
}

}  // namespace pumice::passes
