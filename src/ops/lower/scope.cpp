#include "ops/lower/scope.hpp"

#include <array>
#include <ranges>

#include "ir/fail.hpp"
#include "ops/lower/liveness.hpp"
#include "ops/lower/lower.hpp"
#include "ops/lower/strides.hpp"

// Values, views and writes. What depends on PyTorch's strides is in scope_strides.cpp, and the
// host's steps are in scope_steps.cpp.
namespace pumice::ops {
namespace {

/// `a` in the calls where the host-known condition holds, and `b` in the others.
Value per_call(const Expr& condition, const Value& a, const Value& b) {
  return {a.call(), a.shape(), a.dtype(), guard(condition, a.term(), b.term())};
}

}  // namespace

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

Scope::Scope(const aten::Graph& source)
    : source_(source),
      shape_matters_(values_whose_shape_matters(source)),
      slots_(std::max(source.value_count, 0)) {
  graph.symbols = source.symbols;
}

NodeId Scope::add(Node node) {
  if (!graph.sources.empty()) node.sources = {static_cast<int>(graph.sources.size()) - 1};
  return graph.add(std::move(node));
}

NodeId Scope::generator_of_call() {
  if (generator_) return *generator_;
  // Odd, so that keys repeat after 2^64 calls, and large, so that nearby seeds share none.
  constexpr auto step = static_cast<int64_t>(0x9e3779b97f4a7c15);
  static constexpr std::array<std::byte, sizeof(int64_t)> unseeded{};
  const std::string name(generator_state);
  generator_ = add({.kind = Kind::input, .dtype = DType::int64, .name = name});
  const NodeId next = add({.dtype = DType::int64, .body = graph.load(*generator_, {}) + step});
  graph.states.push_back({name, *generator_, next, {unseeded}});
  return *generator_;
}

void Scope::begin(Source source) { graph.sources.push_back(std::move(source)); }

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

const aten::Example* Scope::example(aten::ValueId id) const {
  const auto found = source_.examples.find(id);
  return found == source_.examples.end() ? nullptr : &found->second;
}

std::vector<int64_t> Scope::typical_values() const {
  std::vector<int64_t> values;
  values.reserve(graph.symbols.size());
  for (const Symbol& symbol : graph.symbols) values.push_back(symbol.typical);
  return values;
}

TensorRef Scope::root(NodeId node, Allocation allocation, std::string name) {
  const auto tensor = static_cast<TensorRef>(tensors_.size());
  tensors_.push_back({.memory = static_cast<int>(memories_.size()),
                      .node = node,
                      .anchor = tensor,
                      .strided = allocation.strided});
  memories_.push_back({tensor, std::move(allocation), std::move(name), node});
  return tensor;
}

TensorRef Scope::as_complex(TensorRef root) {
  tensors_[root].view.is_complex = true;
  return root;
}

Port Scope::type_of(TensorRef tensor) const {
  const Shape& sizes = shape(tensor);
  if (!is_complex(tensor)) return {.dtype = dtype(tensor), .shape = sizes};
  return {.dtype = complex_type(dtype(tensor)), .shape = {sizes.begin(), sizes.end() - 1}};
}

Value Scope::load(Call& call, TensorRef tensor) const {
  const Shape& extents = shape(tensor);
  return {&call, extents, dtype(tensor), graph.load(tensors_[tensor].node, variables(extents))};
}

Value Scope::elements(Call& call, TensorRef base, const View& view) {
  if (!view.of_storage) return ops::read(view, read(call, base));
  const auto [owner, within_owner] = in_storage_owner(call, base, view);
  return ops::read(within_owner, read(call, owner));
}

TensorRef Scope::view(Call& call, TensorRef base, View view) {
  std::optional<Strided> stated;
  if (view.of_storage) {
    stated = strides_of(view, shape(base), strided(base), 1);
    std::tie(base, view) = in_storage_owner(call, base, view);
  }
  if (view.sharing == View::Sharing::if_strides_allow && view.shape == shape(base)) {
    view.sharing = View::Sharing::always;
  }
  const NodeId node = node_of(call, elements(call, base, view));
  const auto tensor = static_cast<TensorRef>(tensors_.size());
  const TensorRef anchor = view.sharing == View::Sharing::always ? tensors_[base].anchor : tensor;
  const int memory = tensors_[base].memory;
  tensors_.push_back({.memory = memory,
                      .base = base,
                      .view = std::move(view),
                      .node = node,
                      .version = memories_[memory].version,
                      .anchor = anchor,
                      .certain_version = memories_[memory].version,
                      .strided = std::move(stated)});
  return tensor;
}

Value Scope::read(Call& call, TensorRef tensor) {
  const int version = memories_[tensors_[tensor].memory].version;
  if (tensors_[tensors_[tensor].anchor].certain_version != version) rely_on_strides(call, tensor);
  std::vector<TensorRef> stale;
  for (TensorRef t = tensor; tensors_[t].version != version && shares_base(t) != 0;) {
    stale.push_back(t);
    t = tensors_[t].base;
  }
  for (const TensorRef t : stale | std::views::reverse) {
    Tensor& view = tensors_[t];
    const Value fresh = ops::read(view.view, load(call, view.base));
    view.node = node_of(call, per_call(shares_base(t), fresh, load(call, t)));
    view.version = version;
  }
  return load(call, tensor);
}

void Scope::write(Call& call, TensorRef tensor, const Value& value) {
  read(call, tensor);
  const Shape extents = shape(tensor);
  NodeId node = node_of(call, expand(call, value.to(dtype(tensor)), extents));
  if (node == tensors_[tensor].node) return;

  Memory& memory = memories_[tensors_[tensor].memory];
  const TensorRef anchor = tensors_[tensor].anchor;
  // The caller, or the next call, may read an input or a buffer.
  if (!memory.name.empty() && anchor != memory.root) rely_on_strides(call, tensor);
  tensors_[anchor].certain_version = ++memory.version;
  const bool is_input = graph.nodes[memory.initial].kind == Kind::input && !memory.name.empty();
  Expr reaches = 1;
  for (TensorRef t = tensor;; t = tensors_[t].base) {
    Tensor& written = tensors_[t];
    written.node = node;
    written.version = memory.version;
    reaches = both(reaches, shares_base(t));
    if (reaches == 0) return;
    // A write that arrives only at some sizes must not refuse the others, nor make them bring a
    // writable input.
    if (!proven(reaches) && (!written.view.place || (is_input && written.base == memory.root))) {
      return call.require(negate(reaches),
                          "at these sizes PyTorch's strides make it write to an input or to "
                          "overlapping elements; write to a clone");
    }
    const Value base = load(call, written.base);
    const Value updated = ops::write(written.view, base, load(call, t));
    node = node_of(call, per_call(shares_base(t), updated, base));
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
