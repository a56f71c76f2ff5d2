#include "ops/lower/liveness.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/lower/table.hpp"

namespace pumice::ops {
namespace {

using aten::ValueId;

/// Sets of values that may share memory.
class Aliases {
 public:
  explicit Aliases(int count) : parent_(std::max(count, 0)) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  ValueId find(ValueId id) {
    if (id < 0 || std::cmp_greater_equal(id, parent_.size())) {
      fail<FormatError>("there is no value {}", id);
    }
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

  void join(ValueId a, ValueId b) {
    if (a >= 0 && b >= 0) parent_[find(a)] = find(b);
  }

 private:
  std::vector<ValueId> parent_;
};

/// What a call may write. Of an unknown operator the worst is assumed, unless its name says that it
/// is a functional one of PyTorch's.
std::vector<ValueId> targets(const aten::Node& node, const std::optional<Table::Match>& match) {
  std::vector<ValueId> ids;
  if (!node.bodies.empty()) {
    const auto writes = [](const aten::Node& inner) {
      return !targets(inner, table().find(inner.op)).empty();
    };
    for (const aten::Body& body : node.bodies) {
      if (std::ranges::any_of(body.nodes, writes)) return references(node);
    }
  } else if (!match) {
    const bool functional = (node.op.starts_with("aten.") || node.op.starts_with("sym.")) &&
                            node.op.find("_.") == std::string::npos && !node.outputs.empty() &&
                            node.op.find("out", node.op.rfind('.')) == std::string::npos;
    if (!functional) ids = references(node);
  } else if (match->form == Table::Form::in_place) {
    ids = {subject(node)};
  } else {
    for (const char* name : {"out", "cache", "key_cache", "value_cache"}) {
      ids.push_back(reference(node, name));
    }
  }
  std::erase(ids, -1);
  return ids;
}

}  // namespace

std::vector<ValueId> references(const aten::Argument& argument) {
  if (const auto* ref = std::get_if<aten::Ref>(&argument.value)) return {ref->id};
  std::vector<ValueId> ids;
  if (const auto* list = std::get_if<aten::Argument::List>(&argument.value)) {
    for (const aten::Argument& item : *list) {
      std::ranges::copy(references(item), std::back_inserter(ids));
    }
  }
  return ids;
}

std::vector<ValueId> references(const aten::Node& node) {
  std::vector<ValueId> ids;
  for (const auto& [name, argument] : node.arguments) {
    std::ranges::copy(references(argument), std::back_inserter(ids));
  }
  for (const aten::Body& body : node.bodies) {
    std::ranges::copy(outer_values(body), std::back_inserter(ids));
  }
  return ids;
}

std::set<ValueId> outer_values(const aten::Body& body) {
  std::set<ValueId> ids;
  const auto add = [&](const std::vector<ValueId>& more) { ids.insert(more.begin(), more.end()); };
  for (const aten::Node& node : body.nodes) add(references(node));
  for (const aten::Argument& result : body.results) add(references(result));
  for (const ValueId id : body.parameters) ids.erase(id);
  for (const aten::Node& node : body.nodes) {
    for (const ValueId id : node.outputs) ids.erase(id);
  }
  return ids;
}

aten::Graph as_graph(const aten::Body& body, int value_count) {
  aten::Graph graph{.nodes = body.nodes, .value_count = value_count};
  for (const ValueId id : body.parameters) graph.inputs.push_back({id});
  for (const ValueId id : outer_values(body)) graph.inputs.push_back({id});
  for (const aten::Argument& result : body.results) graph.outputs.push_back({"", result});
  return graph;
}

ValueId reference(const aten::Node& node, std::string_view name) {
  const auto it = std::ranges::find(node.arguments, name, &aten::NamedArgument::name);
  const auto* ref =
      it == node.arguments.end() ? nullptr : std::get_if<aten::Ref>(&it->argument.value);
  return ref ? ref->id : -1;
}

ValueId subject(const aten::Node& node, size_t result) {
  for (const char* name : {"self", "input"}) {
    if (const ValueId id = reference(node, name); id >= 0) return id;
  }
  const auto it = std::ranges::find(node.arguments, "tensors", &aten::NamedArgument::name);
  const auto* list =
      it == node.arguments.end() ? nullptr : std::get_if<aten::Argument::List>(&it->argument.value);
  const auto* ref =
      list && result < list->size() ? std::get_if<aten::Ref>(&(*list)[result].value) : nullptr;
  return ref ? ref->id : -1;
}

std::set<ValueId> values_whose_shape_matters(const aten::Graph& source) {
  std::set<ValueId> ids;
  const auto add = [&](const std::vector<ValueId>& more) { ids.insert(more.begin(), more.end()); };
  for (const aten::Node& node : source.nodes) {
    if (node.op != "aten.view.default" && node.op != "aten.reshape.default") add(references(node));
    for (const aten::Body& body : node.bodies) {
      ids.merge(values_whose_shape_matters(as_graph(body, source.value_count)));
    }
  }
  for (const aten::Output& output : source.outputs) add(references(output.value));
  return ids;
}

std::vector<bool> live_calls(const aten::Graph& source) {
  Aliases aliases(source.value_count);
  std::vector<std::vector<ValueId>> written;
  for (const aten::Node& node : source.nodes) {
    const auto match = table().find(node.op);
    written.push_back(targets(node, match));
    const bool views =
        !match || (match->entry->role == Table::Role::view && match->form == Table::Form::plain);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (views) aliases.join(output, subject(node, i));
      for (const ValueId target : written.back()) aliases.join(output, target);
    }
  }

  // A call is live if a live call reads its result (`used`), or reads any alias of what it writes
  // (`observed`). Going backwards finds the readers first.
  std::vector<bool> used(std::max(source.value_count, 0));
  std::vector<bool> observed = used;
  const auto use = [&](const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      observed[aliases.find(id)] = true;
      used[id] = true;
    }
  };
  for (const aten::Input& input : source.inputs) use({input.id});
  if (source.shared_state) {
    for (const aten::Weight& weight : source.weights) use({weight.id});
  }
  for (const aten::Output& output : source.outputs) use(references(output.value));
  for (const aten::Mutation& mutation : source.mutations) use({mutation.value});
  // The next call of the model sees what this one leaves in a buffer, so liveness wraps around.
  std::vector<bool> live(source.nodes.size());
  for (bool again = true; again;) {
    const std::vector<bool> before = observed;
    for (size_t i = live.size(); i-- > 0;) {
      const aten::Node& node = source.nodes[i];
      if (live[i]) continue;
      live[i] =
          std::ranges::any_of(
              node.outputs,
              [&](ValueId id) { return id >= 0 && aliases.find(id) >= 0 && used[id]; }) ||
          std::ranges::any_of(written[i], [&](ValueId id) { return observed[aliases.find(id)]; });
      if (live[i]) use(references(node));
    }
    again = observed != before;
  }
  return live;
}

}  // namespace pumice::ops
