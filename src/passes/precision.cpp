// Which tensors `precision=fp16` stores in 16 bits: activations and large weights, but not what
// is likely to leave that range, nor positions, angles and the like, which need every digit.
#include <algorithm>

#include "passes/magnitudes.hpp"
#include "passes/passes.hpp"
#include "passes/sensitivity.hpp"

namespace pumice::passes {
namespace {

// Whether the term is as it was loaded, rounded to fp16 or unpacked from quantised weights.
bool is_unchanged(const Term& term) {
  return only_moves(term) || (term.op() == Op::cast && term.target() == DType::float16) ||
         contains(term, Op::field);
}

// A statistic, such as a mean or variance, is a reduction over whole dimensions or a map of only
// those. They stay in fp32: they take little memory, and their epsilons and reciprocals reach both
// ends of fp16's range.
bool is_statistic(const Graph& graph, const Node& node, const std::vector<bool>& statistics) {
  if (node.kind == Kind::moments) return true;
  if (node.kind == Kind::reduce)
    return !node.operands.has(Role::step_limit) && !slides_window(node);
  std::vector<NodeId> inputs = node.inputs();
  std::erase_if(inputs, [&](NodeId input) { return graph.nodes[input].constant; });
  return node.kind == Kind::map && !inputs.empty() &&
         std::ranges::all_of(inputs, [&](NodeId input) { return statistics[input]; });
}

bool may_round_operands(const Graph& graph, const Node& node, const Magnitudes& magnitudes,
                        Precision precision) {
  const std::vector<Term> factors = factors_of(node);
  bool any_inexact = false;
  for (const Term& factor : factors) {
    const Magnitude size = magnitudes.of(factor);
    if (size.large || size.is_tiny() || (size.is_exact() && !is_constant(graph, factor)))
      return false;
    any_inexact |= size.inexact;
  }
  // A half tensor that the model widened before multiplying loses nothing by being rounded again.
  return any_inexact && (precision != Precision::model || node.dtype == DType::float16 ||
                         std::ranges::all_of(factors, is_unchanged));
}

// Makes the kernels of each call read a 16-bit copy of each constant in `narrowed`.
void read_narrow_copies(Graph& graph, const std::vector<bool>& narrowed) {
  for (size_t id = 0; id < narrowed.size(); ++id) {
    if (graph.nodes[id].constant) continue;
    for (NodeId input : graph.nodes[id].inputs()) {
      if (!narrowed[input]) continue;
      const NodeId copy = add_copy(graph, input);
      graph.nodes[copy].layout.dtype = DType::float16;
      replace_loads(graph.nodes[id], input,
                    [&](const Index& index) { return graph.load(copy, index); });
    }
  }
}

}  // namespace

void choose_precision(Graph& graph, Precision precision) {
  const bool narrows = precision != Precision::model;
  const std::vector<bool> is_output = mark_outputs(graph);
  const Magnitudes magnitudes(graph, precision);
  const Sensitivity sensitive = narrows ? find_sensitive(graph, magnitudes) : Sensitivity{};
  std::vector<bool> narrowed(graph.nodes.size());
  std::vector<bool> statistics(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    node.half_operands = may_round_operands(graph, node, magnitudes, precision) &&
                         !(narrows && sensitive.operands[id]);
    statistics[id] = is_statistic(graph, node, statistics);
    node.layout = Layout::dense(node.dtype, node.shape.size());
    // The store rounds to fp16 anyway, and in fewer instructions than the cast.
    const bool rounds = node.body.op() == Op::cast && node.body.target() == DType::float16;
    if (rounds && node.dtype == DType::float16 && !node.operands.empty())
      node.body = cast(node.body.args()[0], DType::float32);
    if (node.kind == Kind::input || is_output[id]) continue;
    if (node.dtype == DType::float64 && node.kind != Kind::weight)
      node.layout.dtype = DType::float32;
    if (!narrows || node.dtype == DType::float16) continue;
    if (!magnitudes.of(id).suits_half() || statistics[id] || sensitive.stored[id]) continue;
    narrowed[id] = node.constant;
    if (!node.constant) node.layout.dtype = DType::float16;
  }
  read_narrow_copies(graph, narrowed);
}

void mark_narrowed(Graph& graph) {
  for (Node& node : graph.nodes) {
    node.layout.narrowed = node.layout.dtype == DType::float16 && node.dtype != DType::float16;
  }
}

}  // namespace pumice::passes
