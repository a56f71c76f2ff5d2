// A call that fails must leave the state as it was, but an index is only found out of range on the
// GPU. So all of a stateful model's checks are gathered in one flag, which each update consults.
#include <unordered_map>
#include <unordered_set>

#include "ir/fail.hpp"
#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

Term any_of(const Term& a, const Term& b) {
  if (a == Term(false) || a == b) return b;
  return b == Term(false) ? a : apply(Op::bit_or, {a, b});
}

/// Makes of a term the boolean term that says whether any of its index checks fails.
class FaultCondition {
 public:
  Term operator()(const Term& term) {
    if (const auto known = done_.find(term.hash()); known != done_.end()) return known->second;
    return done_.emplace(term.hash(), any_of(in_indices(term), in_values(term))).first->second;
  }

 private:
  Term in_indices(const Term& term) {
    Term fails = false;
    for (const auto& index : data_indices_of(term)) fails = any_of(fails, (*this)(*index->value));
    return fails;
  }

  Term in_values(const Term& term) {
    if (term.op() == Op::guard) {
      const Term chosen = (*this)(term.args()[0]);
      const Term other = (*this)(term.args()[1]);
      const bool neither = chosen == Term(false) && other == Term(false);
      return neither ? chosen : guard(term.exprs()[0], chosen, other);
    }
    Term fails = false;
    for (const Term& arg : term.args()) fails = any_of(fails, (*this)(arg));
    if (term.op() != Op::check) return fails;
    // This compares the `check` term and not its operand, so that the kernel which clears the flag
    // also reports the bad index.
    const Term below = apply(Op::less, {term, Term::index(term.exprs()[0])});
    const Term above = apply(Op::less_equal, {Term::index(term.exprs()[1]), term});
    return any_of(fails, any_of(below, above));
  }

  std::unordered_map<uint64_t, Term> done_;
};

// Layers repeat the same check with different messages, and one of each is enough for the flag.
uint64_t hash_without_faults(const Term& term) {
  return rewrite(term,
                 [](const Term& part) { return part.op() == Op::check ? part.args()[0] : part; })
      .hash();
}

// A scalar that is positive if `fails` holds anywhere in the node's domain.
Node reduce_over_domain(const Node& origin, const Term& fails) {
  const Shape domain = origin.domain();
  const Restriction used = restrict_to(fails, domain, sequence(0, domain.size()));
  Node node{
      .kind = Kind::reduce, .dtype = DType::int32, .inner = used.extents, .combine = Op::maximum};
  if (node.inner.empty()) node.inner = {1};
  node.operands = {{Role::element, cast(substitute(fails, used.inside), DType::int32)}};
  node.body = Term::result(DType::int32);
  return node;
}

}  // namespace

void add_commit_flag(Graph& graph) {
  Term commits = true;
  std::unordered_set<uint64_t> seen;
  for (size_t id = 0, count = graph.nodes.size(); id < count; ++id) {
    if (graph.nodes[id].constant) continue;
    Term fails = false;
    for (const Term& term : graph.nodes[id].terms()) {
      if (contains(term, Op::check)) fails = any_of(fails, FaultCondition()(term));
    }
    if (fails == Term(false)) continue;
    if (contains(fails, Op::result)) fail<Error>("a node checks its own result");
    Node any_fault = reduce_over_domain(graph.nodes[id], fails);
    if (!seen.insert(hash_without_faults(any_fault.operands[Role::element])).second) continue;
    const Term passes = apply(Op::less, {graph.load(graph.add(std::move(any_fault)), {}), 1});
    const Term all = commits == Term(true) ? passes : apply(Op::bit_and, {commits, passes});
    commits = graph.load(add_map(graph, {}, DType::boolean, all, {}), {});
  }
  graph.commit_flag = add_map(graph, {}, DType::boolean, commits, {});
}

}  // namespace pumice::passes
