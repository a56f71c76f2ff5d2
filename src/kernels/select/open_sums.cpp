#include "kernels/select/open_sums.hpp"

#include <algorithm>

namespace pumice::kernels {
namespace {

// The norm binds what the matmul's epilogue reads as well as its own.
bool can_bind_both(const Node& norm, const Node& matmul, const Target& target) {
  const size_t bindings = norm.inputs().size() + matmul.inputs().size() + 1;
  return std::cmp_less_equal(bindings, std::min(target.storage_buffers, target.sampled_images));
}

}  // namespace

OpenSums::OpenSums(const Graph& graph, const Target& target, const std::vector<GemvFusion>& fusions,
                   bool is_enabled)
    : graph_(graph), norms_(graph.nodes.size()), others_(graph.nodes.size()) {
  if (!is_enabled) return;
  // The epilogue runs later than its node stands, by when a state may have changed.
  std::vector<bool> is_overwritten(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (node.overwrites) is_overwritten[*node.overwrites] = true;
  }
  const auto may_stay_open = [&](const Node& node) {
    return node.kind == Kind::matmul && !node.constant && node.body.type() == DType::float32 &&
           std::ranges::none_of(node.inputs(), [&](NodeId id) { return is_overwritten[id]; });
  };
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const bool is_norm = node.kind == Kind::row && !fusions[id].is_absorbed &&
                         node.operands[Role::element].op() == Op::load;
    for (const NodeId input : node.inputs()) {
      const Node& source = graph.nodes[input];
      const bool adds = is_norm && node.operands[Role::element].node() == input &&
                        may_stay_open(source) && can_bind_both(node, source, target) &&
                        std::ranges::count(Node{.body = node.body}.inputs(), input) == 0;
      ++(adds ? norms_ : others_)[input];
      if (adds) sources_[id] = input;
    }
  }
  for (const NodeId result : graph.results()) ++others_[result];
}

void OpenSums::add(Context context, NodeId id) {
  const Node& node = graph_.nodes[id];
  if (sources_.contains(id) && formulas_.contains(sources_.at(id))) {
    Node norm = node;
    const Index index = node.operands[Role::element].exprs();
    norm.operands.set(Role::element, substitute(formulas_.at(sources_.at(id)), index));
    return add_node(context, norm, id);
  }
  OpenSum sum{.is_stored = others_[id] > 0};
  if (norms_[id] > 0) context.open_sum = &sum;
  add_node(context, node, id);
  if (!sum.formula) return;
  formulas_.emplace(id, *sum.formula);
  if (sum.is_stored) {
    add_node(context.for_steps(), {.shape = node.shape, .dtype = node.dtype, .body = *sum.formula},
             id);
  }
}

}  // namespace pumice::kernels
