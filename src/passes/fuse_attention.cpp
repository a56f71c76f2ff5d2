// Finds softmax(f(q k')) v among the primitives, however the model spelled it, so that the matrix
// of scores never reaches memory.
#include <algorithm>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// The kernels keep a tile of keys in 16 KiB of shared memory.
constexpr int64_t largest_head = 256;

bool is_head_size(const Expr& size) { return size.constant() && size.offset() <= largest_head; }

// Rounding the weights to the model's dtype is what the kernels do anyway.
const Term& without_casts(const Term& term) {
  return term.op() == Op::cast && is_float(term.target()) ? without_casts(term.args()[0]) : term;
}

bool is_plain_product(const Node& node) {
  return node.kind == Kind::matmul && node.inner.size() == 1;
}

// The scores in terms of the index variables of `mix`, if its first operand is their softmax.
std::optional<Term> scores_under(const Graph& graph, const Node& mix,
                                 const std::vector<int>& readers) {
  const Term& weights = without_casts(mix.operands[0]);
  if (weights.op() != Op::load || readers[weights.node()] != 1) return std::nullopt;
  const Node& row = graph.nodes[weights.node()];
  if (row.kind != Kind::row || row.norm != Norm::softmax || row.axes.size() != 1 ||
      without_casts(row.body).op() != Op::result) {
    return std::nullopt;
  }
  const Expr key = Expr::index(static_cast<int>(mix.shape.size()), mix.inner[0]);
  Index others = weights.exprs();
  others.erase(others.begin() + row.axes[0]);
  auto varies = [&](const Expr& at) { return (at.indices() & key.indices()) != 0; };
  if (weights.exprs()[row.axes[0]] != key || row.shape[row.axes[0]] != mix.inner[0] ||
      std::ranges::any_of(others, varies)) {
    return std::nullopt;
  }
  return substitute(row.operands[0], weights.exprs());
}

std::optional<Node> as_attention(const Graph& graph, const Node& mix,
                                 const std::vector<int>& readers) {
  const auto rank = static_cast<int>(mix.shape.size());
  if (!is_plain_product(mix) || rank < 2 || !is_head_size(mix.shape.back())) return std::nullopt;
  const auto scores = scores_under(graph, mix, readers);
  if (!scores) return std::nullopt;
  std::vector<Term> loads = loads_of(*scores);
  std::erase_if(loads, [&](const Term& load) {
    return !is_plain_product(graph.nodes[load.node()]) || readers[load.node()] != 1;
  });
  // Under a guard, the product's index need not be in bounds.
  if (loads.size() != 1 || is_guarded(*scores, loads[0])) return std::nullopt;
  const Node& product = graph.nodes[loads[0].node()];
  if (!is_head_size(product.inner[0])) return std::nullopt;

  Index index = loads[0].exprs();
  index.push_back(Expr::index(rank + 1, product.inner[0]));
  Term query = substitute(product.operands[0], index);
  Term key = substitute(product.operands[1], index);
  if (depends_on(query, rank)) std::swap(query, key);
  const Term& value = mix.operands[1];
  if (depends_on(query, rank) || depends_on(key, rank - 2) || depends_on(value, rank - 2) ||
      depends_on(*scores, rank - 1)) {
    return std::nullopt;
  }
  Node attention = mix;
  attention.kind = Kind::attention;
  attention.inner.push_back(product.inner[0]);
  attention.operands = {query, key, value,
                        replace(*scores, loads[0], substitute(product.body, index))};
  add_sources(attention, product);
  add_sources(attention, graph.nodes[without_casts(mix.operands[0]).node()]);
  return attention;
}

}  // namespace

void fuse_attention(Graph& graph, const Budget& budget) {
  const std::vector<int> readers = count_readers(graph);
  for (Node& node : graph.nodes) {
    auto attention = as_attention(graph, node, readers);
    if (attention && budget.admits(graph, *attention)) node = std::move(*attention);
  }
  compact(graph);
}

}  // namespace pumice::passes
