// Reductions that have the shape of a matmul, though not its arithmetic.
#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {
namespace {

// With fewer rows or columns, tiles would be mostly empty.
constexpr int64_t least_pairwise_side = 32;
// A thread takes all of K, and lavapipe cuts long loops short.
constexpr int64_t longest_pairwise_k = 16384;
// The function's code is there once for each of a thread's results.
constexpr int most_pairwise_cost = 16;

// Tiles write whole quads along N, so a result with ragged rows is made apart and then copied.
void add_padded(const Context& context, const Node& node, TensorId out) {
  Layout layout = context.tensor(out).layout;
  layout.padded = true;
  const TensorId padded = context.scratch(node.shape, layout);
  add_node(context, node, padded);
  const Term copy = Term::load(padded, node.dtype, variables(node.shape));
  add_map(context, {.shape = node.shape, .dtype = node.dtype, .body = copy}, out);
}

// The element with results 1 and 2 for its two loads, if it depends on nothing else.
std::optional<Term> function_of_pair(const Term& element, const std::vector<Term>& loads) {
  Term function = element;
  for (const int slot : {1, 2}) {
    const Term& load = loads[slot - 1];
    if (load.type() != DType::float32) return std::nullopt;
    function = replace(function, load, Term::result(DType::float32, slot));
  }
  int cost = 0;
  visit(function, [&](const Term& part) { cost += traits_of(part.op()).cost; });
  const bool is_plain = function.indices() == 0 && !contains(function, Op::guard) &&
                        !contains(element, Op::check) && function.type() == DType::float32;
  return is_plain && cost <= most_pairwise_cost ? std::optional(function) : std::nullopt;
}

}  // namespace

bool add_pairwise(const Context& context, const Node& node, TensorId out) {
  std::vector<Term> loads = loads_of(node.operands[Role::element]);
  const Layout layout = context.tensor(out).layout;
  if (loads.size() != 2 || node.inner.size() != 1 || node.shape.size() < 2 ||
      node.operands.has(Role::step_limit)) {
    return false;
  }
  if (depends_on(loads[0], layout.order.back())) std::swap(loads[0], loads[1]);
  const auto function = function_of_pair(node.operands[Role::element], loads);
  if (!function) return false;
  Node paired = node;
  paired.operands = {{Role::lhs, loads[0]}, {Role::rhs, loads[1]}};
  const auto matmul = Matmul::of(context, paired, out);
  if (!matmul ||
      context.estimate(min(matmul->m.extent(), matmul->n.extent())) < least_pairwise_side ||
      !context.shapes.holds(less_equal(node.inner[0], longest_pairwise_k))) {
    return false;
  }
  if (!layout.padded && node.shape[layout.order.back()] % 4 != 0) {
    add_padded(context, node, out);
    return true;
  }
  const GemmSize size = size_of_gemm(*matmul);
  Candidates candidates;
  offer_pairwise(*matmul, size, *function, candidates);
  add_chosen(context, "pairwise " + gemm_problem(*matmul, size), std::move(candidates));
  return true;
}

}  // namespace pumice::kernels
