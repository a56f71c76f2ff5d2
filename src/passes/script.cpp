// A node is computed as late as it can be: in the segment before the first step that needs it, or
// before the branch or loop that does. A model thus stays in one piece, to be fused, up to the
// first value that the host must see.
#include "passes/script.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "ir/graph/access.hpp"
#include "ir/symbolic/polynomial.hpp"

namespace pumice::passes {
namespace {

using Steps = std::vector<HostStep>;
using StepKind = HostStep::Kind;

/// What decides where a node is computed.
struct NodeFacts {
  std::vector<NodeId> inputs;
  bool is_constant = false;
  /// Each segment that needs it computes it again, which costs less than storing it.
  bool is_cheap = false;
  /// The last of the symbols and of the variables that it depends on, through other nodes too.
  int newest_symbol = -1;
  NodeId newest_variable = -1;
};

int newest_symbol_of(const Node& node) {
  std::set<int> symbols;
  for (const Expr& size : node.domain()) collect_symbols(size, symbols);
  for (const Term& term : node.terms()) {
    visit(term, [&](const Term& part) {
      for (const Expr& expr : part.exprs()) collect_symbols(expr, symbols);
    });
  }
  return symbols.empty() ? -1 : *symbols.rbegin();
}

std::vector<NodeFacts> facts_of(const Graph& graph) {
  std::vector<bool> is_parameter(graph.nodes.size());
  for (const NodeId id : graph.parameters()) is_parameter[id] = true;
  std::vector<NodeFacts> all;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    NodeFacts facts{.inputs = node.inputs(), .newest_symbol = newest_symbol_of(node)};
    facts.is_constant = node.kind != Kind::input && facts.newest_symbol < 0;
    const bool is_view = node.body.op() == Op::load && facts.inputs.size() == 1;
    facts.is_cheap = node.kind == Kind::map && (is_view || facts.inputs.empty());
    if (node.kind == Kind::input && !is_parameter[id]) facts.newest_variable = id;
    for (const NodeId input : facts.inputs) {
      facts.is_constant &= all[input].is_constant;
      facts.newest_symbol = std::max(facts.newest_symbol, all[input].newest_symbol);
      facts.newest_variable = std::max(facts.newest_variable, all[input].newest_variable);
    }
    all.push_back(std::move(facts));
  }
  // The last segment then writes only the part of a state that changes.
  for (const StateTensor& state : graph.states) {
    const Node& after = graph.nodes[state.after];
    all[state.after].is_cheap |= after.kind == Kind::map && only_moves(after.body);
  }
  return all;
}

void add_demands(const HostStep& step, std::vector<NodeId>& nodes) {
  for (const auto& assignment : step.assignments) nodes.push_back(assignment.value);
  for (const auto& reading : step.readings) nodes.push_back(reading.value);
}

/// The symbols and variables that some steps set. Lowering numbers both in order, so a node
/// whose own are all older cannot depend on them.
struct Pending {
  std::set<int> symbols;
  NodeId first_variable = INT32_MAX;

  void add(const HostStep& step) {
    for (const auto& reading : step.readings) symbols.insert(reading.symbol);
    for (const auto& setting : step.settings) symbols.insert(setting.symbol);
    for (const auto& one : step.assignments)
      first_variable = std::min(first_variable, one.variable);
    if (step.kind == StepKind::allocate) first_variable = std::min(first_variable, step.variable);
  }

  bool may_affect(const NodeFacts& facts) const {
    return facts.newest_variable >= first_variable ||
           (!symbols.empty() && facts.newest_symbol >= *symbols.begin());
  }

  bool affects(const Expr& condition) const {
    std::set<int> used;
    collect_symbols(condition, used);
    return std::ranges::any_of(used, [&](int id) { return symbols.contains(id); });
  }
};

class Splitter {
 public:
  explicit Splitter(const Graph& graph)
      : graph_(graph),
        facts_(facts_of(graph)),
        places_(graph.nodes.size()),
        requirements_(graph.requirements) {
    for (const Endpoint& input : graph.inputs) places_[input.node].slot = add_slot({});
    for (const StateTensor& state : graph.states) {
      places_[state.before].slot = add_slot({.state = state.name});
    }
    for_each_step(graph.steps, [&](const HostStep& step) {
      if (step.kind == StepKind::require) requirements_.push_back(step.requirement);
      for (const auto& [variable, value, in_place] : step.assignments) {
        if (in_place) stack_of_[value] = variable;
      }
    });
  }

  SplitGraph split() {
    script_.steps = split_block(graph_.steps);
    Draft last;
    std::vector<NodeId> results;
    for (const Endpoint& output : graph_.outputs) results.push_back(output.node);
    for (const StateTensor& state : graph_.states) {
      if (state.after == state.before) continue;
      last.states.push_back(state);
      results.insert(results.end(), {state.before, state.after});
    }
    last.outputs = graph_.outputs;
    add_draft(std::move(last), results);

    std::vector<Graph> segments;
    for (const Draft& draft : drafts_) segments.push_back(graph_of(draft));
    return {std::move(script_), std::move(segments)};
  }

 private:
  /// Where a node can be had, at the step at hand.
  struct Place {
    int segment = -1;
    /// Given once something outside that segment wants the node.
    int slot = -1;
  };

  /// A segment in terms of the whole graph's nodes. Later segments add to its outputs.
  struct Draft {
    std::set<NodeId> computed;
    std::set<NodeId> taken;
    std::vector<NodeId> inputs;
    std::vector<Endpoint> outputs;
    std::vector<StateTensor> states;
  };

  Port port_of(NodeId id) const {
    const auto input = std::ranges::find(graph_.inputs, id, &Endpoint::node);
    if (input != graph_.inputs.end()) return input->port;
    return {.dtype = graph_.nodes[id].dtype, .shape = graph_.nodes[id].shape};
  }

  int add_slot(Script::Slot slot) {
    script_.slots.push_back(std::move(slot));
    return static_cast<int>(script_.slots.size()) - 1;
  }

  bool is_available(NodeId id) const {
    return graph_.nodes[id].kind == Kind::input || places_[id].segment >= 0;
  }

  /// For a node that is available.
  int slot_of(NodeId id) {
    Place& place = places_[id];
    if (place.slot >= 0) return place.slot;
    place.slot = add_slot({.port = port_of(id)});
    if (place.segment >= 0) {
      drafts_[place.segment].outputs.push_back({port_of(id), id});
      script_.wirings[place.segment].outputs.push_back(place.slot);
    }
    return place.slot;
  }

  int use_slot(NodeId id) {
    const int slot = slot_of(id);
    script_.slots[slot].is_reused |= loops_ > 0 || !used_slots_.insert(slot).second;
    return slot;
  }

  void gather_nodes(Draft& draft, const std::vector<NodeId>& wanted) const {
    for (std::vector<NodeId> pending = wanted; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (is_available(id) && !facts_[id].is_constant) {
        draft.taken.insert(id);
      } else if (draft.computed.insert(id).second) {
        pending.insert(pending.end(), facts_[id].inputs.begin(), facts_[id].inputs.end());
      }
    }
  }

  int add_draft(Draft draft, const std::vector<NodeId>& wanted) {
    gather_nodes(draft, wanted);
    Script::Wiring wiring;
    for (const NodeId id : draft.computed) {
      const auto stack = stack_of_.find(id);
      if (stack == stack_of_.end()) continue;
      draft.taken.insert(stack->second);
      draft.states.push_back({.before = stack->second, .after = id});
      wiring.stacks.push_back(slot_of(stack->second));
    }
    for (const NodeId id : draft.taken) {
      if (std::ranges::count(draft.states, id, &StateTensor::before) > 0) continue;
      draft.inputs.push_back(id);
      wiring.inputs.push_back(use_slot(id));
    }
    drafts_.push_back(std::move(draft));
    script_.wirings.push_back(std::move(wiring));
    return static_cast<int>(drafts_.size()) - 1;
  }

  /// Adds the segment that makes these nodes available, and returns the step that runs it.
  HostStep provide(const std::vector<NodeId>& wanted) {
    const int segment = add_draft({}, wanted);
    const auto keep = [&](NodeId id) {
      if (is_available(id)) return;
      places_[id].segment = segment;
      provided_.push_back(id);
    };
    for (const NodeId id : drafts_[segment].computed) {
      if (!facts_[id].is_cheap && !facts_[id].is_constant) keep(id);
    }
    std::ranges::for_each(wanted, keep);
    return {.kind = StepKind::run, .segment = segment};
  }

  /// What must be computed before the step. For a branch or loop, that is all it uses from outside.
  std::vector<NodeId> demands_of(const HostStep& step) const {
    std::vector<NodeId> demands;
    add_demands(step, demands);
    std::erase_if(demands, [&](NodeId id) { return is_available(id); });
    std::vector<NodeId> pending;
    for (const Steps* block : {&step.body, &step.otherwise}) {
      for_each_step(*block, [&](const HostStep& inner) { add_demands(inner, pending); });
    }
    for (std::set<NodeId> seen; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (is_available(id) || facts_[id].is_constant || !seen.insert(id).second) continue;
      if (id < step.first_node && !facts_[id].is_cheap) {
        demands.push_back(id);
      } else {
        pending.insert(pending.end(), facts_[id].inputs.begin(), facts_[id].inputs.end());
      }
    }
    return demands;
  }

  /// Adds the demands of the steps after the first, as far as they do not wait for any of these
  /// steps. One segment, and one wait for the GPU, then serves them all.
  void add_later_demands(std::span<const HostStep> steps, std::vector<NodeId>& demands) const {
    Pending pending;
    for (size_t i = 1; i < steps.size() && steps[i - 1].body.empty(); ++i) {
      pending.add(steps[i - 1]);
      const HostStep& step = steps[i];
      // Such a requirement may protect nodes that nothing else keeps from running early.
      if (step.kind == StepKind::require && !pending.affects(step.requirement.condition)) return;
      const std::vector<NodeId> more = demands_of(step);
      if (std::ranges::any_of(more, [&](NodeId id) { return pending.may_affect(facts_[id]); })) {
        return;
      }
      demands.insert(demands.end(), more.begin(), more.end());
    }
  }

  HostStep in_slots(const HostStep& step) {
    HostStep result{.kind = step.kind,
                    .settings = step.settings,
                    .requirement = step.requirement,
                    .condition = step.condition};
    for (const auto& [variable, value, in_place] : step.assignments) {
      if (!in_place) result.assignments.push_back({slot_of(variable), use_slot(value)});
    }
    for (const auto& [symbol, value] : step.readings) {
      result.readings.push_back({symbol, slot_of(value)});
      script_.slots[slot_of(value)].is_read = true;
    }
    if (step.kind == StepKind::allocate) result.variable = slot_of(step.variable);
    loops_ += int{step.kind == StepKind::loop};
    result.body = split_nested(step.body);
    result.otherwise = split_nested(step.otherwise);
    loops_ -= int{step.kind == StepKind::loop};
    return result;
  }

  Steps split_block(std::span<const HostStep> steps) {
    Steps result;
    for (; !steps.empty(); steps = steps.subspan(1)) {
      if (std::vector<NodeId> demands = demands_of(steps.front()); !demands.empty()) {
        add_later_demands(steps, demands);
        result.push_back(provide(demands));
      }
      result.push_back(in_slots(steps.front()));
    }
    return result;
  }

  /// A call may skip these steps, so nothing that they compute is available after them.
  Steps split_nested(const Steps& steps) {
    const size_t outer = provided_.size();
    Steps result = split_block(steps);
    for (; provided_.size() > outer; provided_.pop_back()) places_[provided_.back()] = {};
    return result;
  }

  Graph graph_of(const Draft& draft) const {
    // The host checks the requirements, but tuning must pick sizes that meet them.
    Graph graph{.symbols = graph_.symbols,
                .outputs = draft.outputs,
                .states = draft.states,
                .requirements = requirements_,
                .faults = graph_.faults,
                .sources = graph_.sources};
    std::map<NodeId, NodeId> local;
    for (const NodeId id : draft.taken) {
      const Node& node = graph_.nodes[id];
      local[id] = graph.add({.kind = Kind::input, .shape = node.shape, .dtype = node.dtype});
    }
    const auto renumber = [&](const Term& part) {
      if (part.op() != Op::load) return part;
      return Term::load(local.at(part.node()), part.target(), part.exprs());
    };
    for (const NodeId id : draft.computed) {
      Node node = graph_.nodes[id];
      node.transform([&](const Term& term) { return rewrite(term, renumber); });
      local[id] = graph.add(std::move(node));
    }
    for (const NodeId id : draft.inputs) graph.inputs.push_back({port_of(id), local.at(id)});
    for (StateTensor& state : graph.states) state.before = local.at(state.before);
    for (NodeId* result : graph.result_fields()) *result = local.at(*result);
    return graph;
  }

  const Graph& graph_;
  std::vector<NodeFacts> facts_;
  std::vector<Place> places_;
  std::vector<Requirement> requirements_;
  /// By the node that writes a row: the variable that it writes to.
  std::map<NodeId, NodeId> stack_of_;
  /// The nodes that segments have made available, in order.
  std::vector<NodeId> provided_;
  std::set<int> used_slots_;
  int loops_ = 0;
  std::vector<Draft> drafts_;
  Script script_;
};

}  // namespace

SplitGraph split_into_segments(Graph graph) {
  const auto is_written = [](const StateTensor& state) { return state.after != state.before; };
  if (!graph.steps.empty() || !std::ranges::all_of(graph.states, is_written)) {
    return Splitter(graph).split();
  }
  SplitGraph whole;
  whole.script.slots.resize(graph.inputs.size());
  whole.script.wirings = {{.inputs = sequence(0, graph.inputs.size())}};
  whole.segments.push_back(std::move(graph));
  return whole;
}

}  // namespace pumice::passes
