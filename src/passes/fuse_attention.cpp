// Finds softmax(f(q k')) v among the primitives, however the model spelled it, so that the matrix
// of scores never reaches memory.
#include <algorithm>
#include <limits>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// Wider heads are left to plain matmuls, unless there are so many keys that the scores would take
// much memory.
constexpr int64_t largest_usual_head = 256;
constexpr int64_t many_keys = 2048;

// So few keys fill only a tile or two, and skipping one would not pay for the dispatch that finds
// the `key_limit`.
constexpr int64_t most_keys_without_limit = 256;

bool is_head_size(const Graph& graph, const Expr& size, const Node& weighted_sum) {
  const bool has_many_keys = weighted_sum.inner[0].range().max >= many_keys &&
                             !is_constant(graph, weighted_sum.operands[Role::rhs]);
  return size.constant() && (size.offset() <= largest_usual_head || has_many_keys);
}

bool is_plain_matmul(const Node& node) {
  return node.kind == Kind::matmul && node.inner.size() == 1;
}

bool has_result(const Term& term) { return contains(term, Op::result); }

bool is_softmax(const Node& node) {
  return node.kind == Kind::row && node.norm == Norm::softmax && node.axes.size() == 1;
}

// PyTorch's attention gives zeros to a query that sees no key. This is the condition for that, if
// the body of a softmax is `where(condition, 0, result)`.
std::optional<Term> fully_masked_condition(const Node& row) {
  const Term& body = without_rounding(row.body);
  if (body.op() != Op::select || body.args()[1] != Term(0.0) ||
      without_rounding(body.args()[2]).op() != Op::result || has_result(body.args()[0]) ||
      depends_on(body.args()[0], row.axes[0])) {
    return std::nullopt;
  }
  return body.args()[0];
}

// What is added to a matmul to make `score`, looking through at most `depth` nodes.
std::optional<Term> additive_mask_of(const Graph& graph, const Term& score, int depth) {
  if (score.op() == Op::result) return Term(0.0);
  if (score.op() == Op::load) {
    const Node& node = graph.nodes[score.node()];
    const bool open = node.kind == Kind::map || is_plain_matmul(node);
    if (depth == 0 || !open || node.dtype != DType::float32) return std::nullopt;
    return additive_mask_of(graph, substitute(node.body, score.exprs()), depth - 1);
  }
  if (score.op() != Op::add) return std::nullopt;
  for (const int side : {0, 1}) {
    const Term& other = score.args()[1 - side];
    if (has_result(other)) continue;
    if (const auto mask = additive_mask_of(graph, score.args()[side], depth)) return *mask + other;
  }
  return std::nullopt;
}

// Decomposed attention finds the queries whose keys are all masked by comparing the scores with
// minus infinity, which would force the scores into memory. A finite dot product cannot change that
// test, so this rewrites it to compare the mask alone. Returns whether anything changed.
bool compare_masks_instead_of_scores(Graph& graph) {
  const Term lowest = -std::numeric_limits<double>::infinity();
  const auto on_mask = [&](const Term& part) {
    if (part.op() != Op::equal || part.args()[1] != lowest) return part;
    const auto mask = additive_mask_of(graph, part.args()[0], 2);
    return mask ? part.with({*mask, lowest}, {}) : part;
  };
  const std::vector<int> readers = count_readers(graph);
  bool changed = false;
  for (const Node& row : graph.nodes) {
    const auto fully_masked = is_softmax(row) ? fully_masked_condition(row) : std::nullopt;
    if (!fully_masked) continue;
    for (const Term& load : loads_of(*fully_masked)) {
      Node& any = graph.nodes[load.node()];
      if (any.kind != Kind::reduce || readers[load.node()] != 1) continue;
      const Term operand = rewrite(any.operands[Role::element], on_mask);
      changed |= operand != any.operands[Role::element];
      any.operands.set(Role::element, operand);
    }
  }
  return changed;
}

// The scores in terms of the index variables of `weighted_sum`, if its first operand is their
// softmax.
std::optional<Term> scores_before_softmax(const Graph& graph, const Node& weighted_sum,
                                          const std::vector<int>& readers) {
  // Rounding the weights to the model's dtype is what the kernels do anyway.
  const Term& weights = without_rounding(weighted_sum.operands[Role::lhs]);
  if (weights.op() != Op::load || readers[weights.node()] != 1) return std::nullopt;
  const Node& row = graph.nodes[weights.node()];
  if (!is_softmax(row) ||
      (without_rounding(row.body).op() != Op::result && !fully_masked_condition(row))) {
    return std::nullopt;
  }
  const Expr key = Expr::index(static_cast<int>(weighted_sum.shape.size()), weighted_sum.inner[0]);
  Index others = weights.exprs();
  others.erase(others.begin() + row.axes[0]);
  auto varies = [&](const Expr& at) { return (at.indices() & key.indices()) != 0; };
  if (weights.exprs()[row.axes[0]] != key || row.shape[row.axes[0]] != weighted_sum.inner[0] ||
      std::ranges::any_of(others, varies)) {
    return std::nullopt;
  }
  return substitute(row.operands[Role::element], weights.exprs());
}

std::optional<Node> as_attention(const Graph& graph, const Node& weighted_sum,
                                 const std::vector<int>& readers) {
  const auto rank = static_cast<int>(weighted_sum.shape.size());
  if (!is_plain_matmul(weighted_sum) || rank < 2 ||
      !is_head_size(graph, weighted_sum.shape.back(), weighted_sum))
    return std::nullopt;
  const auto scores = scores_before_softmax(graph, weighted_sum, readers);
  if (!scores) return std::nullopt;
  std::vector<Term> loads = loads_of(*scores);
  std::erase_if(loads, [&](const Term& load) {
    return !is_plain_matmul(graph.nodes[load.node()]) || readers[load.node()] != 1;
  });
  // Under a guard, the matmul's index need not be in bounds.
  if (loads.size() != 1 || is_guarded(*scores, loads[0])) return std::nullopt;
  const Node& scoring = graph.nodes[loads[0].node()];
  if (!is_head_size(graph, scoring.inner[0], weighted_sum)) return std::nullopt;

  Index index = loads[0].exprs();
  index.push_back(Expr::index(rank + 1, scoring.inner[0]));
  Term query = substitute(scoring.operands[Role::lhs], index);
  Term key = substitute(scoring.operands[Role::rhs], index);
  if (depends_on(query, rank)) std::swap(query, key);
  const Term& value = weighted_sum.operands[Role::rhs];
  if (depends_on(query, rank) || depends_on(key, rank - 2) || depends_on(value, rank - 2) ||
      depends_on(*scores, rank - 1)) {
    return std::nullopt;
  }
  Node attention = weighted_sum;
  attention.kind = Kind::attention;
  attention.inner.push_back(scoring.inner[0]);
  attention.operands = {{Role::query, query},
                        {Role::key, key},
                        {Role::value, value},
                        {Role::score, replace(*scores, loads[0], substitute(scoring.body, index))}};
  const Term& weights = without_rounding(weighted_sum.operands[Role::lhs]);
  const Node& row = graph.nodes[weights.node()];
  if (const auto fully_masked = fully_masked_condition(row)) {
    const Term mixed = Term::result(DType::float32);
    attention.body = replace(weighted_sum.body, mixed,
                             select(substitute(*fully_masked, weights.exprs()), 0.0, mixed));
  }
  add_sources(attention, scoring);
  add_sources(attention, row);
  return attention;
}

// The node with a `key_start` and a `key_limit`, from a reduction that finds the first and the last
// key that each query may see. That skips the hidden parts of causal and sliding masks, padding,
// and the unfilled part of a KV cache. Layers that share a mask share the reduction.
std::optional<Node> with_key_range(Graph& graph, Node attention) {
  const auto rank = static_cast<int>(attention.shape.size());
  const Expr keys = attention.inner[0];
  const Term score = without_rounding(attention.operands[Role::score]);
  const std::optional<int> side = visible_side(score);
  if (keys.range().max <= most_keys_without_limit || !side) return std::nullopt;
  const Term visible = side == 2 ? apply(Op::bit_not, {score.args()[0]}) : score.args()[0];
  if (has_result(visible) || !depends_on(visible, rank)) return std::nullopt;

  auto [shape, inside, outside] = restrict_to(visible, attention.shape, sequence(0, rank));
  // A last dimension tells three apart: how far the visible keys reach from the start, how far they
  // reach from the end, and how far the hidden ones do.
  const Expr which = Expr::index(static_cast<int>(shape.size()), 3);
  shape.emplace_back(3);
  const Expr key = Expr::index(static_cast<int>(shape.size()), keys);
  inside.push_back(key);
  const Term reach = Term::index(choose(less(which, 1), key + 1, keys - key));
  const Term counts =
      apply(Op::equal, {substitute(visible, inside), Term::index(less(which, 2), DType::boolean)});
  const NodeId reaches = graph.add({.kind = Kind::reduce,
                                    .shape = shape,
                                    .dtype = DType::int32,
                                    .inner = {keys},
                                    .operands = {{Role::element, select(counts, reach, 0)}},
                                    .body = Term::result(DType::int32),
                                    .combine = Op::maximum,
                                    .sources = attention.sources});
  outside.emplace_back(0);
  attention.operands.set(Role::key_limit, graph.load(reaches, outside));
  outside.back() = 1;
  attention.operands.set(Role::key_start, Term::index(keys) - graph.load(reaches, outside));
  outside.back() = 2;
  attention.operands.set(Role::open_limit, Term::index(keys) - graph.load(reaches, outside));
  return attention;
}

}  // namespace

void fuse_attention(Graph& graph, const Budget& budget) {
  if (compare_masks_instead_of_scores(graph)) {
    compact(graph);
    fuse_maps(graph, budget);
  }
  const std::vector<int> readers = count_readers(graph);
  for (size_t id = 0; id < readers.size(); ++id) {
    auto attention = as_attention(graph, graph.nodes[id], readers);
    if (!attention || !budget.admits(graph, *attention)) continue;
    auto limited = with_key_range(graph, *attention);
    if (limited && budget.admits(graph, *limited)) attention = std::move(limited);
    graph.nodes[id] = std::move(*attention);
  }
  compact(graph);
}

}  // namespace pumice::passes
