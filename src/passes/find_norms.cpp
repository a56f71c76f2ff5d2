// Language models spell RMS norm out: x * rsqrt(mean(x * x) + epsilon). This makes one `row` of it.
#include <algorithm>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// If the term is a load from a map: that map's formula, and so on until it is not.
Term through_maps(const Graph& graph, Term term) {
  while (term.op() == Op::load && graph.nodes[term.node()].kind == Kind::map) {
    term = substitute(graph.nodes[term.node()].body, term.exprs());
  }
  return term;
}

// The reduction, if `term` loads a mean of squares over one dimension.
const Node* mean_of_squares(const Graph& graph, const Term& term) {
  if (term.op() != Op::load) return nullptr;
  const Node& node = graph.nodes[term.node()];
  if (node.kind != Kind::reduce || node.combine != Op::add || node.inner.size() != 1 ||
      node.operands.has(Role::step_limit) || !node.inner[0].constant()) {
    return nullptr;
  }
  const Term mean = Term::result(DType::float32) / static_cast<double>(node.inner[0].offset());
  return node.body == mean ? &node : nullptr;
}

// `map` as a row, if it is `x` times `root`, the reciprocal root of the mean square of `x`.
std::optional<Node> as_norm(const Graph& graph, const Node& map, const Term& x, const Term& root) {
  if (root.op() != Op::rsqrt) return std::nullopt;
  const Term sum = through_maps(graph, root.args()[0]);
  if (sum.op() != Op::add || sum.args()[1].op() != Op::constant) return std::nullopt;
  const Term mean = through_maps(graph, sum.args()[0]);
  const Node* reduction = mean_of_squares(graph, mean);
  if (reduction == nullptr) return std::nullopt;

  for (int axis = 0; axis < std::ssize(map.shape); ++axis) {
    if (map.shape[axis] != reduction->inner[0] || depends_on(mean, axis)) continue;
    Index index = mean.exprs();
    index.push_back(Expr::index(axis, map.shape[axis]));
    if (through_maps(graph, substitute(reduction->operands[Role::element], index)) != x * x)
      continue;
    Node row = map;
    row.kind = Kind::row;
    row.norm = Norm::rms;
    row.axes = {axis};
    row.epsilon = sum.args()[1].real();
    row.operands = {{Role::element, x}};
    row.body = Term::result(DType::float32);
    add_sources(row, *reduction);
    return row;
  }
  return std::nullopt;
}

}  // namespace

void find_norms(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.kind != Kind::map || node.dtype != DType::float32 || node.body.op() != Op::mul)
      continue;
    for (const int side : {0, 1}) {
      const std::vector<Term>& factors = node.body.args();
      auto row = as_norm(graph, node, factors[side], through_maps(graph, factors[1 - side]));
      if (!row) continue;
      node = std::move(*row);
      break;
    }
  }
}

}  // namespace pumice::passes
