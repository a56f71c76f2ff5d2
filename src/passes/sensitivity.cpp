#include "passes/sensitivity.hpp"

#include <algorithm>
#include <cmath>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// A constant this large may be an additive mask. Added to a score in fp16, it leaves nothing of the
// score's fraction.
constexpr double least_mask_value = 1024;

bool is_layer(const Node& node) {
  return node.kind == Kind::matmul || node.kind == Kind::attention ||
         (node.kind == Kind::reduce && slides_window(node));
}

class SensitivityFinder {
 public:
  SensitivityFinder(const Graph& graph, const Magnitudes& magnitudes)
      : graph_(graph),
        found_{std::vector<bool>(graph.nodes.size()), std::vector<bool>(graph.nodes.size())} {
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      const auto is_raw = [&](NodeId input) { return is_raw_[input]; };
      const bool raw =
          node.constant || (!is_layer(node) && std::ranges::all_of(node.inputs(), is_raw));
      is_raw_.push_back(raw);
      const bool may_be_mask = node.kind == Kind::weight
                                   ? magnitudes.of(id).scale >= least_mask_value
                                   : raw && !node.constant;
      is_masked_.push_back(may_be_mask || adds_mask(node.body));
    }
  }

  Sensitivity find() {
    for (auto id = static_cast<NodeId>(graph_.nodes.size()); id-- > 0;) {
      const Node& node = graph_.nodes[id];
      const auto insists = [&](int source) { return graph_.sources[source].keeps_digits; };
      if (std::ranges::any_of(node.sources, insists)) keep_whole(id);
      if (found_.stored[id]) keep_digits(id, node.body);
      for (const Term& term : node.terms()) {
        visit(term,
              [&](const Term& part) { keep_sensitive_operands(id, part, term == node.body); });
      }
      if (node.kind == Kind::attention) keep_masked(node.operands[Role::score]);
      if (node.kind == Kind::row &&
          (node.norm == Norm::softmax || node.norm == Norm::log_softmax)) {
        keep_masked(node.operands[Role::element]);
      }
    }
    return std::move(found_);
  }

 private:
  bool is_raw(const Term& term) const {
    return std::ranges::all_of(loads_of(term),
                               [&](const Term& load) { return is_raw_[load.node()]; });
  }

  bool adds_mask(const Term& term) const {
    bool found = false;
    visit(term, [&](const Term& part) {
      if (part.type() != DType::float32) return;
      const bool is_number = part.op() == Op::constant && std::isfinite(part.real());
      found |= is_number && std::fabs(part.real()) >= least_mask_value;
      found |= part.op() == Op::load && is_masked_[part.node()];
    });
    return found;
  }

  void keep_loads(const Term& term) {
    for (const Term& load : loads_of(term)) found_.stored[load.node()] = true;
  }

  void keep_whole(NodeId id) {
    found_.stored[id] = found_.operands[id] = true;
    for (const Term& term : graph_.nodes[id].terms()) keep_loads(term);
  }

  void keep_masked(const Term& scores) {
    for (const Term& load : loads_of(scores)) {
      if (is_masked_[load.node()]) found_.stored[load.node()] = true;
    }
  }

  // `part` is in the body of node `id`. Operands that come from an earlier layer have been rounded
  // already, so nothing is gained by following those.
  void keep_digits(NodeId id, const Term& part) {
    keep_loads(part);
    const Node& node = graph_.nodes[id];
    const auto raw = [&](const Term& operand) { return is_raw(operand); };
    if (!contains(part, Op::result) || found_.operands[id]) return;
    if (!std::ranges::all_of(node.operands, raw)) return;
    found_.operands[id] = true;
    for (const Term& operand : node.operands) keep_loads(operand);
  }

  void keep_sensitive_operands(NodeId id, const Term& part, bool in_body) {
    const OpTraits& traits = traits_of(part.op());
    const bool truncates = part.op() == Op::cast && is_integer(part.target());
    for (const Term& arg : part.args()) {
      if (arg.type() != DType::float32) continue;
      const bool is_exponent = part.op() == Op::pow && arg == part.args()[1];
      // An activation may fall on either side of a threshold anyway, but a time or an id may not.
      const bool is_compared =
          traits.gives == Gives::boolean && !contains(arg, Op::result) && is_raw(arg);
      if (traits.rounding != Rounding::amplified && !truncates && !is_exponent && !is_compared)
        continue;
      in_body ? keep_digits(id, arg) : keep_loads(arg);
    }
  }

  const Graph& graph_;
  /// By node: it is a constant, or no matmul, attention or sliding window lies between the inputs
  /// and it. Such values may be times, coordinates or ids, and not activations.
  std::vector<bool> is_raw_;
  /// By node: its formula has a raw input or a large constant in it, so a mask may have been added.
  std::vector<bool> is_masked_;
  Sensitivity found_;
};

}  // namespace

Sensitivity find_sensitive(const Graph& graph, const Magnitudes& magnitudes) {
  return SensitivityFinder(graph, magnitudes).find();
}

}  // namespace pumice::passes
