#include "ops/lower/lower.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <tuple>

#include "ops/lower/complex.hpp"
#include "ops/lower/guessed_sizes.hpp"
#include "ops/lower/liveness.hpp"
#include "ops/lower/lower_nodes.hpp"
#include "ops/lower/strides.hpp"
#include "ops/lower/table.hpp"

namespace pumice::ops {
namespace {

void add_input(Scope& scope, const aten::Input& input) {
  const Port& port = input.port;
  Shape shape = port.shape;
  if (is_complex(port.dtype)) shape.emplace_back(2);
  const NodeId node =
      scope.add({.kind = Kind::input, .shape = shape, .dtype = part_type(port.dtype)});
  scope.graph.inputs.push_back({port, node});
  if (port.is_number && port.value && !is_float(port.dtype)) {
    const bool logical = port.dtype == DType::boolean;
    scope.bind(input.id, logical ? Number::boolean(*port.value) : Number::integer(*port.value));
  } else {
    const TensorRef root = scope.root(node, allocation_of_input(scope.example(input.id), shape),
                                      fmt::format("input '{}'", port.name));
    scope.bind(input.id, is_complex(port.dtype) ? scope.as_complex(root) : root);
  }
}

/// Weights of the same bytes, dtype and shape are one tensor, so tied weights are uploaded once.
using Weights = std::map<std::tuple<const std::byte*, DType, std::vector<int64_t>>, TensorRef>;

TensorRef dense_weight(Scope& scope, Weights& known, const aten::Weight& weight,
                       const std::vector<int64_t>& sizes) {
  const auto [it, fresh] = known.try_emplace({weight.bytes.span.data(), weight.dtype, sizes});
  if (!fresh) return it->second;
  const Shape shape(sizes.begin(), sizes.end());
  const auto size = static_cast<size_t>(*numel(shape).constant()) * size_of(weight.dtype);
  if (size > weight.bytes.span.size()) {
    fail<FormatError>("weight '{}' is larger than its storage", weight.name);
  }
  const NodeId node = scope.add({.kind = Kind::weight,
                                 .shape = shape,
                                 .dtype = weight.dtype,
                                 .bytes = {weight.bytes.span.first(size), weight.bytes.owner},
                                 .name = weight.name});
  const aten::Example* example = scope.example(weight.id);
  return it->second = scope.root(node, contiguous(shape, example ? example->offset : 0),
                                 fmt::format("buffer '{}'", weight.name));
}

TensorRef real_weight(Call& call, Weights& known, const aten::Weight& weight) {
  if (weight.strides.size() != weight.sizes.size()) {
    fail<FormatError>("weight '{}' lacks strides", weight.name);
  }
  Scope& scope = call.scope();
  const Shape shape(weight.sizes.begin(), weight.sizes.end());
  const Shape strides(weight.strides.begin(), weight.strides.end());
  call.full(shape, weight.dtype, 0);  // Refuses a shape that no tensor can have.
  if (numel(shape) == 0 || proven(is_dense(shape, strides, {}))) {
    return dense_weight(scope, known, weight, weight.sizes);
  }
  int64_t extent = 1;
  for (size_t d = 0; d < shape.size(); ++d) extent += (weight.sizes[d] - 1) * weight.strides[d];
  const TensorRef storage = dense_weight(scope, known, weight, {extent});
  return scope.view(call, storage, strided_view(shape, strides, 0));
}

TensorRef complex_weight(Call& call, Weights& known, aten::Weight weight) {
  weight.dtype = part_type(weight.dtype);
  for (int64_t& stride : weight.strides) stride *= 2;
  weight.sizes.push_back(2);
  weight.strides.push_back(1);
  const TensorRef pairs = real_weight(call, known, weight);
  View view = identity_view(call.scope().shape(pairs));
  view.is_complex = true;
  return call.scope().view(call, pairs, view);
}

void add_output(Scope& scope, const std::string& name, const aten::Argument& argument) {
  if (std::holds_alternative<std::monostate>(argument.value)) return;
  const aten::Node node = {.op = "output", .name = name, .arguments = {{name, argument}}};
  Call call(scope, node);
  if (is_complex(scope, argument) && reference(node, name) >= 0) {
    const TensorRef tensor = std::get<TensorRef>(scope.slot(reference(node, name)));
    Port port = scope.type_of(tensor);
    port.name = name;
    return scope.graph.outputs.push_back({port, node_of(call, scope.read(call, tensor))});
  }
  Value value = call.tensor(name);
  const bool is_number = value.is_number();
  if (is_number && is_float(value.dtype())) value = value.to(DType::float64);
  const Port port = {name, value.dtype(), value.shape(), is_number};
  scope.graph.outputs.push_back({port, node_of(call, value)});
}

/// Which nodes the outputs, the state and the host's steps depend on.
std::vector<bool> needed_nodes(const Graph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (const NodeId result : graph.results()) needed[result] = true;
  for_each_step(graph.steps, [&](const HostStep& step) {
    for (const auto& assignment : step.assignments) needed[assignment.value] = true;
    for (const auto& reading : step.readings) needed[reading.value] = true;
  });
  for (size_t id = needed.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const NodeId input : graph.nodes[id].inputs()) needed[input] = true;
  }
  return needed;
}

/// Makes the buffer state, which the runtime carries from call to call.
void add_state(Scope& scope, const Scope::Change& change) {
  Graph& graph = scope.graph;
  Node& node = graph.nodes[change.before];
  const auto buffer = std::ranges::find(scope.source().weights, node.name, &aten::Weight::name);
  node.kind = Kind::input;
  // The runtime knows state by its name, which a file need not keep distinct.
  while (node.name.empty() || std::ranges::count(graph.states, node.name, &StateTensor::name) > 0) {
    node.name += '_';
  }
  graph.states.push_back({.name = node.name,
                          .before = change.before,
                          .after = change.after,
                          .initial = std::exchange(node.bytes, {}),
                          .view = BufferView{buffer->dtype, buffer->sizes, buffer->strides}});
}

/// The new contents of each input that the model has written to become an output.
void return_written_inputs(Scope& scope) {
  Graph& graph = scope.graph;
  for (const Scope::Change& change : scope.changes({})) {
    const auto input = std::ranges::find(graph.inputs, change.before, &Endpoint::node);
    if (input == graph.inputs.end()) continue;
    const Port& port = input->port;
    graph.written_inputs.push_back(static_cast<int>(input - graph.inputs.begin()));
    graph.outputs.push_back({{port.name, port.dtype, port.shape}, change.after});
  }
}

/// Different views of one storage are separate nodes, so a write to one would miss the other.
void refuse_overlap(const Graph& graph, const Scope::Change& change,
                    const std::vector<bool>& needed) {
  const auto own = graph.nodes[change.before].bytes.span;
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    const auto other = graph.nodes[id].bytes.span;
    if (id == change.before || !needed[id] || own.empty() || other.empty()) continue;
    if (std::less()(own.data(), other.data() + other.size()) &&
        std::less()(other.data(), own.data() + own.size())) {
      fail<UnsupportedError>("the model changes its {}, whose memory another shares; clone one",
                             change.name);
    }
  }
}

/// A changed buffer is state if its old contents reach an output or other state, or are shared.
void keep_state(Scope& scope, const std::optional<std::vector<std::string>>& shared) {
  std::vector<Scope::Change> changes = scope.changes(shared.value_or(std::vector<std::string>()));
  std::erase_if(changes, [&](const Scope::Change& change) {
    return scope.graph.nodes[change.before].kind == Kind::input;
  });
  const std::vector<bool> read = needed_nodes(scope.graph);
  for (const Scope::Change& change : changes) refuse_overlap(scope.graph, change, read);
  for (size_t left = changes.size() + 1; changes.size() < left && !changes.empty();) {
    left = changes.size();
    const std::vector<bool> needed = needed_nodes(scope.graph);
    std::erase_if(changes, [&](const Scope::Change& change) {
      const bool matters = shared || needed[change.before];
      if (matters) add_state(scope, change);
      return matters;
    });
  }
}

/// Adds the buffers that the model changes, but whose contents in the file have decided a size or a
/// position. Returns whether there are any.
bool find_changing_buffers(const Scope& scope, std::set<std::string>& names) {
  bool found = false;
  const auto shared = scope.source().shared_state.value_or(std::vector<std::string>());
  for (const Scope::Change& change : scope.changes(shared)) {
    if (!scope.read_at_load.contains(change.before)) continue;
    found |= names.insert(scope.graph.nodes[change.before].name).second;
  }
  return found;
}

void warn_of_float64(Graph& graph) {
  std::vector<bool> number(graph.nodes.size());
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Endpoint& end : *ports) number[end.node] = end.port.is_number;
  }
  for (size_t id = 0; id < number.size(); ++id) {
    if (graph.nodes[id].dtype == DType::float64 && !number[id]) {
      graph.warnings.emplace_back("float64 is computed in float32");
      return;
    }
  }
}

/// Gives each symbol that lowering made a typical value that meets the requirements, if any does.
void choose_typical_values(Scope& scope, size_t first) {
  Graph& graph = scope.graph;
  std::vector<int64_t> values = scope.typical_values();
  std::vector<Expr> conditions;
  for (const Requirement& requirement : graph.requirements) {
    conditions.push_back(requirement.condition);
  }
  for_each_step(graph.steps, [&](const HostStep& step) {
    if (step.kind == HostStep::Kind::require) conditions.push_back(step.requirement.condition);
  });
  const auto failures = [&] {
    return std::ranges::count_if(conditions,
                                 [&](const Expr& x) { return x.evaluate(values) == 0; });
  };
  for (size_t id = first; id < values.size(); ++id) {
    Symbol& symbol = graph.symbols[id];
    auto fewest = failures();
    if (fewest == 0) return;
    for (const int64_t candidate : {0, 2, 3, 4, 8, 16, 32, 64, 128, -1}) {
      values[id] = std::clamp(candidate, symbol.range.min, symbol.range.max);
      if (const auto count = failures(); count < fewest) {
        fewest = count;
        symbol.typical = values[id];
      }
    }
    values[id] = symbol.typical;
  }
}

void collect_missing(const aten::Graph& source, std::set<std::string>& ops) {
  const std::vector<bool> live = live_calls(source);
  for (size_t i = 0; i < live.size(); ++i) {
    if (!live[i]) continue;
    if (!supports(source.nodes[i].op)) ops.insert(source.nodes[i].op);
    for (const aten::Body& body : source.nodes[i].bodies) {
      collect_missing(as_graph(body, source.value_count), ops);
    }
  }
}

void refuse_missing(const std::vector<std::string>& ops) {
  if (ops.empty()) return;
  std::string list;
  for (const std::string& op : ops) {
    const std::string reason = table().reason(op);
    list += (list.empty() ? "" : ", ") + op + (reason.empty() ? "" : " (" + reason + ")");
  }
  fail<UnsupportedError>("unsupported operator{}: {}", ops.size() == 1 ? "" : "s", list);
}

void lower_model(Scope& scope, const aten::Graph& source) {
  const aten::Node whole = {.op = "model"};
  Call outside(scope, whole);
  for (const aten::Input& input : source.inputs) add_input(scope, input);
  Weights weights;
  for (const aten::Weight& weight : source.weights) {
    scope.bind(weight.id, is_complex(weight.dtype) ? complex_weight(outside, weights, weight)
                                                   : real_weight(outside, weights, weight));
  }

  lower_nodes(scope, source);
  for (const aten::Output& output : source.outputs) add_output(scope, output.name, output.value);
  for (const auto& [target, value] : source.mutations) {
    const aten::Node node = {
        .arguments = {{"target", {aten::Ref{target}}}, {"value", {aten::Ref{value}}}}};
    Call call(scope, node);
    call.update("target", is_complex(call, "target")
                              ? to_pairs(call, complex_operand(call, "value"))
                              : call.tensor("value"));
  }

  if (source.shared_state && std::ranges::count(*source.shared_state, generator_state) > 0) {
    scope.generator();
  }
}

}  // namespace

Graph lower(const aten::Graph& source) {
  if (source.sizes_are_guessed) return lower(infer_dynamic_sizes(source));
  refuse_missing(unsupported(source));
  // Only the end of a model shows which buffers it changes, so it may take another attempt.
  for (std::set<std::string> changing;;) {
    Scope scope(source);
    scope.changing_buffers = changing;
    lower_model(scope, source);
    if (find_changing_buffers(scope, changing)) continue;
    return_written_inputs(scope);
    keep_state(scope, source.shared_state);
    warn_of_float64(scope.graph);
    choose_typical_values(scope, source.symbols.size());
    return std::move(scope.graph);
  }
}

void set_seed(Graph& graph, std::optional<uint64_t> seed) {
  const auto state = std::ranges::find(graph.states, generator_state, &StateTensor::name);
  if (state == graph.states.end() || state->initial.span.size() != sizeof(uint64_t)) return;
  if (!seed) {
    std::random_device entropy;
    seed = std::uniform_int_distribution<uint64_t>()(entropy);
  }
  const auto key = std::make_shared<uint64_t>(*seed);
  state->initial = {std::as_bytes(std::span(key.get(), 1)), key};
}

bool supports(std::string_view op) { return table().find(op).has_value(); }

std::vector<std::string> unsupported(const aten::Graph& source) {
  std::set<std::string> ops;
  collect_missing(source, ops);
  return {ops.begin(), ops.end()};
}

std::vector<std::string> operator_names() { return table().names(); }

}  // namespace pumice::ops
