#include "ops/lower/lower_nodes.hpp"

#include <algorithm>
#include <set>

#include "ops/lower/liveness.hpp"
#include "ops/lower/lower_call.hpp"

namespace pumice::ops {
namespace {

/// Unlike an assertion, a guard that fails means a wrong result, so none is dropped in silence.
void note_if_guard(Scope& scope, const aten::Node& node) {
  if (node.name != "guard") return;
  for (const auto& [name, argument] : node.arguments) {
    if (const auto* message = std::get_if<std::string>(&argument.value)) {
      scope.graph.unchecked_guards.push_back(*message);
    }
  }
}

/// For a call that no output depends on. An assertion, and the arithmetic on sizes that feeds it,
/// is still lowered if its arguments were. It is no reason to compute a tensor.
void lower_if_possible(Scope& scope, const aten::Node& node) {
  const auto match = table().find(node.op);
  const bool about_sizes = node.op.starts_with("sym.") || node.op.starts_with("aten.sym_");
  if (!match || !(about_sizes || match->entry->role == Table::Role::assertion)) return;
  for (const aten::ValueId id : references(node)) {
    if (std::holds_alternative<std::monostate>(scope.slot(id))) return note_if_guard(scope, node);
  }
  try {
    lower_call(scope, node, *match);
  } catch (const UnsupportedError&) {
    note_if_guard(scope, node);
  }
}

/// The calls, with -1 for each result that nothing refers to. Files name those too.
std::vector<aten::Node> without_unused_results(const aten::Graph& source) {
  std::set<aten::ValueId> used;
  const auto use = [&](const std::vector<aten::ValueId>& ids) {
    used.insert(ids.begin(), ids.end());
  };
  for (const aten::Node& node : source.nodes) use(references(node));
  for (const aten::Output& output : source.outputs) use(references(output.value));
  for (const auto& [target, value] : source.mutations) use({target, value});
  std::vector<aten::Node> nodes = source.nodes;
  for (aten::Node& node : nodes) {
    std::ranges::replace_if(node.outputs, [&](aten::ValueId id) { return !used.contains(id); }, -1);
  }
  return nodes;
}

}  // namespace

void lower_nodes(Scope& scope, const aten::Graph& source) {
  const std::vector<bool> live = live_calls(source);
  const std::vector<aten::Node> nodes = without_unused_results(source);
  for (size_t i = 0; i < live.size(); ++i) {
    const aten::Node& node = nodes[i];
    if (!live[i]) {
      lower_if_possible(scope, node);
    } else if (const auto match = table().find(node.op)) {
      lower_call(scope, node, *match);
    }
  }
}

}  // namespace pumice::ops
