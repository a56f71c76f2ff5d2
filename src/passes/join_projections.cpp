// The products that make an attention's queries, keys and values from one input become one product.
// That fills the device better than a third of it does, and takes one dispatch.
#include <algorithm>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// Attention loads so many halves at once, and must find them aligned.
constexpr int octet = 8;

// Whether the node is a linear layer whose weights nothing else needs.
bool is_projection(const Graph& graph, const Node& node, const std::vector<int>& readers) {
  if (node.kind != Kind::matmul || node.constant || node.inner.size() != 1 || node.shape.empty()) {
    return false;
  }
  const auto column = static_cast<int>(node.shape.size()) - 1;
  const Term& weights = node.operands[Role::rhs];
  return weights.op() == Op::load && is_constant(graph, weights) && readers[weights.node()] == 1 &&
         is_float(graph.nodes[weights.node()].dtype) &&
         weights.indices() == uint64_t{3} << column &&
         !depends_on(node.operands[Role::lhs], column) && node.shape.back().constant() &&
         node.shape.back() % octet == 0 && !contains(node.body, Op::check);
}

DType weight_dtype(const Graph& graph, const Node& projection) {
  return graph.nodes[projection.operands[Role::rhs].node()].layout.dtype;
}

bool are_alike(const Graph& graph, const Node& a, const Node& b) {
  const auto rows = [](const Node& node) {
    return Shape(node.shape.begin(), node.shape.end() - 1);
  };
  const auto reads_activations = [&](const Node& node) {
    return std::ranges::any_of(
        loads_of(node.body), [&](const Term& load) { return !graph.nodes[load.node()].constant; });
  };
  return a.operands[Role::lhs] == b.operands[Role::lhs] && rows(a) == rows(b) &&
         a.inner == b.inner && a.dtype == b.dtype && a.layout.dtype == b.layout.dtype &&
         a.half_operands == b.half_operands && weight_dtype(graph, a) == weight_dtype(graph, b) &&
         !reads_activations(a) && !reads_activations(b);
}

// The columns of the parts, one after another.
Node side_by_side(const Graph& graph, const std::vector<NodeId>& parts) {
  Node whole = graph.nodes[parts.back()];
  whole.shape.back() = 0;
  for (const NodeId part : parts) {
    whole.shape.back() = whole.shape.back() + graph.nodes[part].shape.back();
  }
  const size_t last = whole.shape.size() - 1;
  const Expr column = variables(whole.shape).back();
  Expr end = whole.shape.back();
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    const Node& node = graph.nodes[*part];
    Index index = variables(whole.domain());
    index[last] = column - end + node.shape.back();
    const Expr is_own = less(column, end);
    whole.body = guard(is_own, substitute(node.body, index), whole.body);
    whole.operands.set(Role::rhs, guard(is_own, substitute(node.operands[Role::rhs], index),
                                        whole.operands[Role::rhs]));
    add_sources(whole, node);
    end = end - node.shape.back();
  }
  return whole;
}

void join(Graph& graph, NodeId attention, const std::vector<NodeId>& parts, const Budget& budget) {
  Node whole = side_by_side(graph, parts);
  Node with_one_weight = whole;
  with_one_weight.operands = graph.nodes[parts[0]].operands;
  if (!budget.admits(graph, with_one_weight)) return;
  const Term weights =
      hoist(graph, whole, whole.operands[Role::rhs], sequence(0, whole.domain().size()));
  graph.nodes[weights.node()].layout.dtype = weight_dtype(graph, graph.nodes[parts[0]]);
  whole.operands.set(Role::rhs, weights);
  const NodeId id = graph.add(std::move(whole));
  Expr first = 0;
  for (const NodeId part : parts) {
    replace_loads(graph.nodes[attention], part, [&](Index index) {
      index.back() = index.back() + first;
      return graph.load(id, index);
    });
    first = first + graph.nodes[part].shape.back();
  }
}

}  // namespace

void join_projections(Graph& graph, const Budget& budget) {
  const std::vector<int> readers = count_readers(graph);
  for (NodeId id = 0; id < std::ssize(readers); ++id) {
    if (graph.nodes[id].kind != Kind::attention) continue;
    std::vector<NodeId> parts = graph.nodes[id].inputs();
    std::erase_if(parts, [&](NodeId input) {
      return readers[input] != 1 || !is_projection(graph, graph.nodes[input], readers);
    });
    if (parts.size() < 2) continue;
    // Keys and values come from the same input even where the queries do not.
    const std::vector<Term> values = loads_of(graph.nodes[id].operands[Role::value]);
    if (values.size() != 1 || std::ranges::count(parts, values[0].node()) == 0) continue;
    std::erase_if(parts, [&](NodeId part) {
      return !are_alike(graph, graph.nodes[part], graph.nodes[values[0].node()]);
    });
    if (parts.size() > 1) join(graph, id, parts, budget);
  }
}

}  // namespace pumice::passes
