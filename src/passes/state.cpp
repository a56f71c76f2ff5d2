// Each state has one buffer. Where it is safe, the maps that make its new value are written
// straight over the old, so that a write to a slice costs what the slice costs.
#include <algorithm>
#include <utility>

#include "ir/graph/update.hpp"
#include "passes/passes.hpp"
#include "passes/prerequisites.hpp"

namespace pumice::passes {
namespace {

// `term` where the call commits, and otherwise the old element. The guards stay outermost, where
// `update_of` looks for them.
Term if_committed(const Term& term, const Term& commits, const Term& old) {
  if (!keeps_elsewhere(term, old.node())) return select(commits, term, old);
  return guard(term.exprs()[0], if_committed(term.args()[0], commits, old), term.args()[1]);
}

class StateUpdater {
 public:
  StateUpdater(Graph& graph, Term commits)
      : graph_(graph), commits_(std::move(commits)), is_output_(mark_outputs(graph)) {}

  /// Returns the node that leaves `after` in the buffer of `before`.
  NodeId update(NodeId before, NodeId after) {
    if (overwrite_all(versions(before, after))) return after;
    const Node& state = graph_.nodes[before];
    const Index element =
        unflatten(flatten(variables(state.shape), state.shape), graph_.nodes[after].shape);
    // Nothing reads this copy, so it can wait for everything else.
    const NodeId copy =
        add_map(graph_, state.shape, state.dtype, graph_.load(after, element), graph_.nodes[after]);
    overwrite(copy, before);
    return copy;
  }

 private:
  // The maps that lead from `before` to `after`, each of which could be written over the last.
  std::vector<NodeId> versions(NodeId before, NodeId after) const {
    const Node& state = graph_.nodes[before];
    const auto alike = [&](NodeId id) {
      const Node& node = graph_.nodes[id];
      return node.kind == Kind::map && !node.constant && !node.overwrites &&
             node.shape == state.shape && node.dtype == state.dtype;
    };
    std::vector<NodeId> chain{after};
    while (chain.back() != before) {
      if (!alike(chain.back())) return {};
      const Node& node = graph_.nodes[chain.back()];
      NodeId old = before;
      if (node.body.op() == Op::guard && node.body.args()[1].op() == Op::load) {
        const NodeId kept = node.body.args()[1].node();
        if (alike(kept) && !is_output_[kept]) old = kept;
      }
      if (!can_overwrite(node, old)) return {};
      chain.push_back(old);
    }
    std::ranges::reverse(chain);
    return chain;
  }

  void overwrite(NodeId id, NodeId old) {
    Node& node = graph_.nodes[id];
    node.overwrites = old;
    if (commits_ == Term(true)) return;
    node.body = if_committed(node.body, commits_, graph_.load(old, variables(node.shape)));
  }

  // Fails, and changes nothing, if the writes would make a cycle: some node needs both an old
  // version and a newer one, or an index check that decides the commit flag needs a new one.
  bool overwrite_all(const std::vector<NodeId>& chain) {
    if (chain.empty()) return false;
    std::vector<Node> originals;
    for (size_t i = 1; i < chain.size(); ++i) {
      originals.push_back(graph_.nodes[chain[i]]);
      overwrite(chain[i], chain[i - 1]);
    }
    for (size_t i = 1; i < chain.size(); ++i) prerequisites_.refresh(graph_, chain[i]);
    if (std::ranges::none_of(chain, [&](NodeId id) { return prerequisites_.waits_for_itself(id); }))
      return true;
    for (size_t i = 1; i < chain.size(); ++i) {
      graph_.nodes[chain[i]] = originals[i - 1];
      prerequisites_.refresh(graph_, chain[i]);
    }
    return false;
  }

  Graph& graph_;
  Term commits_;
  std::vector<bool> is_output_;
  Prerequisites prerequisites_{graph_};
};

// By node: its value may depend on a float that the call computes.
std::vector<bool> mark_from_floats(const Graph& graph) {
  std::vector<bool> marks;
  for (const Node& node : graph.nodes) {
    const auto marked = [&](NodeId input) { return marks[input]; };
    const bool computes_floats = is_float(node.dtype) && node.kind != Kind::input;
    marks.push_back(!node.constant &&
                    (computes_floats || std::ranges::any_of(node.inputs(), marked)));
  }
  return marks;
}

// Whether the term reads `old` only to keep it, at places that no computed float decides.
bool only_keeps(const Term& term, NodeId old, const std::vector<bool>& from_floats) {
  const std::vector<Term> loads = loads_of(term);
  if (term.op() == Op::load && loads.size() == 1) return true;
  if (std::ranges::count(loads, old, &Term::node) == 0) return true;
  if (term.op() != Op::guard && term.op() != Op::select) return false;
  const Term condition =
      term.op() == Op::guard ? Term::index(term.exprs()[0], DType::boolean) : term.args()[0];
  const auto is_unsure = [&](const Term& load) {
    return load.node() == old || from_floats[load.node()];
  };
  const auto keeps = [&](const Term& side) { return only_keeps(side, old, from_floats); };
  return std::ranges::none_of(loads_of(condition), is_unsure) &&
         std::ranges::all_of(std::span(term.args()).last(2), keeps);
}

}  // namespace

void find_idempotent_states(Graph& graph) {
  const std::vector<bool> from_floats = mark_from_floats(graph);
  const std::vector<int> readers = count_readers(graph);
  for (StateTensor& state : graph.states) {
    state.idempotent = true;
    for (NodeId id = state.after; id != state.before; id = *graph.nodes[id].overwrites) {
      const Node& node = graph.nodes[id];
      const NodeId old = *node.overwrites;
      const int own_reads = static_cast<int>(std::ranges::count(node.inputs(), old));
      state.idempotent &= readers[old] == own_reads && only_keeps(node.body, old, from_floats);
    }
  }
}

void update_states(Graph& graph) {
  const NodeId flag = std::exchange(graph.commit_flag, {}).value();
  const bool unchecked =
      graph.nodes[flag].kind == Kind::map && graph.nodes[flag].body == Term(true);
  StateUpdater updater(graph, unchecked ? Term(true) : graph.load(flag, {}));
  for (StateTensor& state : graph.states) state.after = updater.update(state.before, state.after);
}

}  // namespace pumice::passes
