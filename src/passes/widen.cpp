#include "passes/widen.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "passes/magnitudes.hpp"

namespace pumice::passes {
namespace {

// Whether the term may be as large as the tensors in `large` that it loads, or as a large result.
bool inherits(const Term& term, const std::vector<bool>& large, bool large_result = false) {
  std::unordered_map<uint64_t, bool> parts;
  visit(term, [&](const Term& part) {
    const auto is_large = [&](const Term& arg) { return parts[arg.hash()]; };
    const bool passes_on = traits_of(part.op()).growth != Growth::bounded &&
                           std::ranges::any_of(part.args(), is_large);
    parts[part.hash()] = part.type() == DType::float32 &&
                         (passes_on || (part.op() == Op::load && large[part.node()]) ||
                          (part.op() == Op::result && large_result));
  });
  return parts[term.hash()];
}

bool result_inherits(const Node& node, const std::vector<bool>& large) {
  if (node.kind == Kind::attention) return inherits(node.operands[Role::value], large);
  const bool combines = node.kind == Kind::reduce || node.kind == Kind::scan;
  return combines && inherits(node.operands[Role::element], large);
}

}  // namespace

bool widen(Graph& graph, std::span<const Overflow> overflows, Reach reach) {
  std::vector<bool> large(graph.nodes.size());
  bool changed = false;
  for (const auto [id, in_operand] : overflows) {
    if (in_operand) {
      changed |= std::exchange(graph.nodes[id].half_operands, false);
    } else {
      large[id] = true;
    }
  }
  const NodeId first = std::ranges::min(overflows, {}, &Overflow::node).node;
  for (NodeId id = first; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    const bool all = reach == Reach::all_later && node.constant == graph.nodes[first].constant;
    const auto is_large = [&](const Term& factor) { return inherits(factor, large); };
    if (all || std::ranges::any_of(factors_of(node), is_large)) {
      changed |= std::exchange(node.half_operands, false);
    }
    if (inherits(node.body, large, result_inherits(node, large))) large[id] = true;
    if (!node.layout.narrowed || !(all || large[id])) continue;
    node.layout.dtype = DType::float32;
    node.layout.narrowed = false;
    changed = true;
  }
  return changed;
}

}  // namespace pumice::passes
