#include "kernels/select/single_row.hpp"

#include <set>

#include "ir/graph/access.hpp"
#include "ir/symbolic/polynomial.hpp"

namespace pumice::kernels {
namespace {

// The symbol that counts the rows of a matmul with weights, if one does so alone.
std::optional<Expr> row_symbol(const Node& node) {
  if (node.kind != Kind::matmul) return std::nullopt;
  Expr rows = 1;
  for (int dim = 0; dim < std::ssize(node.shape); ++dim) {
    if (!depends_on(node.operands[Role::rhs], dim)) rows = rows * node.shape[dim];
  }
  const Atom* atom = as_atom(rows);
  return atom != nullptr && atom->kind == Atom::Kind::symbol ? std::optional(rows) : std::nullopt;
}

Expr with_ones(const Expr& expr, const std::set<int>& ones) {
  return replace_leaves(expr, [&](const Atom& leaf) -> Expr {
    if (leaf.kind == Atom::Kind::symbol) return ones.contains(leaf.id) ? 1 : to_expr(leaf);
    const Expr extent = with_ones(leaf.args[0], ones);
    return leaf.value ? Expr::data(*leaf.value, extent) : Expr::index(leaf.id, extent);
  });
}

}  // namespace

std::optional<Graph> with_single_rows(const Graph& graph, ShapeClass& shapes) {
  std::set<int> ones;
  for (const Node& node : graph.nodes) {
    const auto rows = row_symbol(node);
    if (rows && shapes.holds(less_equal(*rows, 1)) && shapes.holds(less_equal(1, *rows))) {
      ones.insert(as_atom(*rows)->id);
    }
  }
  if (ones.empty()) return std::nullopt;
  const auto put_in = [&](std::vector<Expr> exprs) {
    for (Expr& expr : exprs) expr = join_remainders(with_ones(expr, ones));
    return exprs;
  };
  Graph result = graph;
  for (Node& node : result.nodes) {
    node.shape = put_in(node.shape);
    node.inner = put_in(node.inner);
    node.transform([&](const Term& term) {
      return rewrite(
          term, [&](const Term& part) { return part.with(part.args(), put_in(part.exprs())); });
    });
  }
  return result;
}

}  // namespace pumice::kernels
