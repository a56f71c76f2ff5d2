#include "ops/lower/scope.hpp"

#include <ranges>

#include "ir/fail.hpp"
#include "ops/lower/strides.hpp"

namespace pumice::ops {

NodeId node_of(Call& call, const Value& value) {
  const Term& term = value.term();
  if (term.op() == Op::load) {
    const Node& node = call.scope().graph.nodes[term.node()];
    if (node.dtype == value.dtype() && node.shape == value.shape() &&
        term.exprs() == variables(node.shape)) {
      return term.node();
    }
  }
  return call.scope().add({.shape = value.shape(), .dtype = value.dtype(), .body = term});
}

Scope::Scope(int value_count) : slots_(std::max(value_count, 0)) {}

NodeId Scope::add(Node node) {
  if (!graph.sources.empty()) node.sources = {static_cast<int>(graph.sources.size()) - 1};
  return graph.add(std::move(node));
}

void Scope::begin(Source source) { graph.sources.push_back(std::move(source)); }

void Scope::require(Requirement requirement) {
  if (required_.insert(requirement.condition.hash()).second) {
    graph.requirements.push_back(std::move(requirement));
  }
}

const Scope::Slot& Scope::slot(aten::ValueId id) const {
  if (id < 0 || std::cmp_greater_equal(id, slots_.size())) {
    fail<FormatError>("there is no value {}", id);
  }
  return slots_[id];
}

void Scope::bind(aten::ValueId id, Slot value) {
  slot(id);
  slots_[id] = std::move(value);
}

aten::ValueId Scope::temporary(TensorRef tensor) {
  slots_.emplace_back(tensor);
  return static_cast<aten::ValueId>(slots_.size()) - 1;
}

TensorRef Scope::root(NodeId node, bool contiguous, std::string name) {
  const auto tensor = static_cast<TensorRef>(tensors_.size());
  const auto memory = static_cast<int>(memories_.size());
  memories_.push_back({.root = tensor, .name = std::move(name), .initial = node, .group = memory});
  tensors_.push_back({.memory = memory, .node = node});
  const Shape& extents = shape(tensor);
  if (contiguous || extents.size() < 2) tensors_.back().strided = dense(extents);
  return tensor;
}

TensorRef Scope::twin(TensorRef base, NodeId node, bool contiguous) {
  const TensorRef tensor = root(node, contiguous);
  Memory& memory = memories_.back();
  memory.group = memories_[tensors_[base].memory].group;
  memory.seen_writes = memories_[memory.group].group_writes;
  return tensor;
}

TensorRef Scope::base_of(TensorRef tensor, const View& view) const {
  if (!view.of_storage) return tensor;
  const TensorRef root = memories_[tensors_[tensor].memory].root;
  if (!strided(root)) fail<UnsupportedError>("the strides that PyTorch would choose are not known");
  return root;
}

Value Scope::load(Call& call, TensorRef tensor, bool flat) const {
  const Shape& extents = shape(tensor);
  const Value value(&call, extents, dtype(tensor),
                    graph.load(tensors_[tensor].node, variables(extents)));
  return flat ? reshape(value, {numel(extents)}) : value;
}

Value Scope::elements(Call& call, TensorRef base, const View& view) {
  base = base_of(base, view);
  read(call, base);
  return ops::read(view, load(call, base, view.of_storage));
}

TensorRef Scope::view(Call& call, TensorRef base, const View& view) {
  const NodeId node = node_of(call, elements(call, base, view));
  base = base_of(base, view);
  const Answer shares = shares_memory(view, shape(base), strided(base));
  if (shares == Answer::no) return root(node, true);
  if (shares == Answer::unknown) {
    return twin(base, node, view.sharing == View::Sharing::if_contiguous);
  }
  const int memory = tensors_[base].memory;
  tensors_.push_back({.memory = memory,
                      .base = base,
                      .view = view,
                      .strided = strides_of(view, shape(base), strided(base)),
                      .node = node,
                      .version = memories_[memory].version});
  return static_cast<TensorRef>(tensors_.size()) - 1;
}

Value Scope::read(Call& call, TensorRef tensor) {
  const Memory& memory = memories_[tensors_[tensor].memory];
  if (memory.seen_writes != memories_[memory.group].group_writes) {
    fail<UnsupportedError>(
        "it reads a tensor after a write to another that may share its memory, depending on "
        "strides; clone one of them, or export with run_decompositions({{}})");
  }
  std::vector<TensorRef> stale;
  for (TensorRef t = tensor; tensors_[t].version != memory.version; t = tensors_[t].base) {
    stale.push_back(t);
  }
  for (const TensorRef t : stale | std::views::reverse) {
    Tensor& view = tensors_[t];
    view.node = node_of(call, ops::read(view.view, load(call, view.base, view.view.of_storage)));
    view.version = memory.version;
  }
  return load(call, tensor);
}

void Scope::write(Call& call, TensorRef tensor, const Value& value) {
  read(call, tensor);
  const Shape extents = shape(tensor);
  NodeId node = node_of(call, expand(call, value.to(dtype(tensor)), extents));
  if (node == tensors_[tensor].node) return;

  Memory& memory = memories_[tensors_[tensor].memory];
  Memory& first = memories_[memory.group];
  if (&first != &memory && !first.name.empty()) {
    fail<UnsupportedError>("it may write to {}, depending on strides", first.name);
  }
  memory.seen_writes = ++first.group_writes;
  ++memory.version;
  for (TensorRef t = tensor;; t = tensors_[t].base) {
    Tensor& written = tensors_[t];
    written.node = node;
    written.version = memory.version;
    if (written.base < 0) return;
    const Value base = load(call, written.base, written.view.of_storage);
    const Value updated = ops::write(written.view, base, load(call, t));
    node = node_of(call, reshape(updated, Shape(shape(written.base))));
  }
}

std::vector<Scope::Change> Scope::changes(const std::vector<std::string>& also) const {
  std::vector<Change> changes;
  for (const Memory& memory : memories_) {
    const NodeId now = tensors_[memory.root].node;
    if (memory.name.empty()) continue;
    if (now != memory.initial || std::ranges::count(also, graph.nodes[memory.initial].name) > 0) {
      changes.push_back({memory.name, memory.initial, now});
    }
  }
  return changes;
}

}  // namespace pumice::ops
