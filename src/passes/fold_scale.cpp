#include <algorithm>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

/// scale * result + shift, with both known at load.
struct Affine {
  Term scale = 1.0;
  Term shift = 0.0;
};

bool is_known(const Graph& graph, const Term& term) {
  return term.op() == Op::constant || is_constant(graph, term);
}

std::optional<Affine> affine_in_result(const Graph& graph, const Term& term) {
  if (term.op() == Op::result) return Affine{};
  if (term.op() != Op::add && term.op() != Op::mul) return std::nullopt;
  const bool first_known = is_known(graph, term.args()[0]);
  const Term& known = term.args()[first_known ? 0 : 1];
  if (!is_known(graph, known)) return std::nullopt;
  const auto inner = affine_in_result(graph, term.args()[first_known ? 1 : 0]);
  if (!inner) return std::nullopt;
  if (term.op() == Op::add) return Affine{inner->scale, inner->shift + known};
  const bool unshifted = inner->shift == Term(0.0);
  return Affine{inner->scale * known, unshifted ? inner->shift : inner->shift * known};
}

// The two factors of a product, or of a reduction that sums products.
std::vector<Term> factors_of(const Node& node) {
  if (node.kind == Kind::matmul) return {node.operands[Role::lhs], node.operands[Role::rhs]};
  const bool sums = node.kind == Kind::reduce && node.combine == Op::add;
  return sums && node.operands[Role::element].op() == Op::mul ? node.operands[Role::element].args()
                                                              : std::vector<Term>{};
}

}  // namespace

void fold_scale(Graph& graph, Node& node) {
  std::vector<Term> factors = factors_of(node);
  if (factors.empty() || node.body.type() != DType::float32) return;
  const auto affine = affine_in_result(graph, node.body);
  // A plain number costs nothing where it is, and would make a second copy of tied weights.
  if (!affine || !is_constant(graph, affine->scale)) return;
  const auto weights = std::ranges::find_if(factors, [&](const Term& factor) {
    return factor.type() == DType::float32 && is_constant(graph, factor) &&
           !unpacks_weights(graph, factor) && (affine->scale.indices() & ~factor.indices()) == 0;
  });
  if (weights == factors.end() || (affine->shift.indices() & ~weights->indices()) != 0) return;

  // As nodes at once, so that the kernel's budget counts one binding for each.
  const std::vector<int> order = sequence(0, node.domain().size());
  const bool halves = weights->op() == Op::load && weights->target() == DType::float16;
  const Term scaled = hoist(graph, node, *weights * affine->scale, order);
  if (halves) graph.nodes[scaled.node()].dtype = DType::float16;
  *weights = graph.load(scaled.node(), scaled.exprs());
  node.operands = node.kind == Kind::matmul
                      ? Operands{{Role::lhs, factors[0]}, {Role::rhs, factors[1]}}
                      : Operands{{Role::element, factors[0] * factors[1]}};
  const Term& shift = affine->shift;
  const bool plain = shift.op() == Op::load || !is_constant(graph, shift);
  node.body = Term::result(DType::float32) + (plain ? shift : hoist(graph, node, shift, order));
}

}  // namespace pumice::passes
