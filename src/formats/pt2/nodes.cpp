#include "formats/pt2/nodes.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "formats/binary.hpp"
#include "formats/pt2/example.hpp"
#include "formats/pt2/float8.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

using aten::Argument;

/// The kind of the items of a list, or empty if `kind` is no list.
std::string_view item_kind(std::string_view kind) {
  if (kind == "as_nested_tensors") return "as_tensors";
  if (kind == "as_int_lists") return "as_ints";
  if (kind == "as_float_lists") return "as_floats";
  return kind.ends_with('s') ? kind.substr(0, kind.size() - 1) : std::string_view();
}

bool is_nested_choice(std::string_view kind) {
  return kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool" ||
         kind == "as_optional_tensor";
}

std::string enum_name(const Json& json, std::initializer_list<std::string_view> names) {
  const int64_t code = integer_of(json);
  const bool known = code >= 1 && code <= std::ssize(names);
  return std::string(known ? names.begin()[code - 1] : "unknown");
}

/// "torch.ops.aten.add.Tensor" is "aten.add.Tensor", and "_operator.add" is "sym.add".
std::string operator_name(std::string_view target) {
  constexpr std::string_view prefix = "torch.ops.";
  if (target.starts_with(prefix)) return printable(target.substr(prefix.size()));
  if (target.starts_with("torch._sym_")) return "sym." + printable(target.substr(7));
  for (std::string_view start : {"_operator.", "math.", "builtins.", "torch.sym_"}) {
    if (target.starts_with(start)) return "sym." + printable(target.substr(target.find('.') + 1));
  }
  return printable(target);
}

/// The stack reads "key,path,class;key,path,class", with the innermost module last.
std::string module_path(const Json& node) {
  const Json& stack = optional(optional(node, "metadata"), "nn_module_stack");
  if (!stack.is_string()) return {};
  std::string_view text = text_of(stack);
  text.remove_prefix(text.rfind(';') + 1);
  text = text.substr(0, text.rfind(','));
  text.remove_prefix(text.rfind(',') + 1);
  return text.starts_with("_empty_nn_module_stack") ? "" : printable(text);
}

/// Whether autocast lowers the precision of all the operator's inputs, even where one has it.
bool autocast_lowers(std::string_view op) {
  constexpr std::array starts = {
      "aten.conv",  "aten._conv",    "aten.linear.", "aten.matmul.", "aten.mm.",
      "aten.bmm.",  "aten.mv.",      "aten.addmm.",  "aten.addbmm.", "aten.addmv.",
      "aten.addr.", "aten.baddbmm.", "aten.einsum.", "aten.prelu.",  "aten.scaled_dot_product"};
  return std::ranges::any_of(starts, [&](std::string_view start) { return op.starts_with(start); });
}

void collect_names(std::string_view kind, const Json& value, std::vector<std::string>& names) {
  if (const std::string_view inner = item_kind(kind); !inner.empty()) {
    for (const Json& item : items_of(value)) collect_names(inner, item, names);
  } else if (is_nested_choice(kind)) {
    const Choice choice = choice_of(value);
    collect_names(choice.kind, choice.value, names);
  } else if (kind == "as_tensor") {
    names.push_back(text_of(value.at("name")));
  } else {
    names.push_back(kind == "as_name" ? text_of(value) : "");
  }
}

std::vector<std::string> result_names(const Json& node) {
  std::vector<std::string> names;
  for (const Json& output : items_of(node.at("outputs"))) {
    const Choice choice = choice_of(output);
    collect_names(choice.kind, choice.value, names);
  }
  return names;
}

std::string call_name(const Json& node) {
  if (const Json& name = optional(node, "name"); name.is_string()) return printable(text_of(name));
  const std::vector<std::string> results = result_names(node);
  return results.empty() ? "" : printable(results.front());
}

}  // namespace

std::vector<std::string> names_in(const Json& argument) {
  std::vector<std::string> names;
  const Choice choice = choice_of(argument);
  collect_names(choice.kind, choice.value, names);
  return names;
}

void Scope::bind(const std::string& name, Argument value) {
  if (!name.empty() && !values_.emplace(name, std::move(value)).second) {
    fail<FormatError>("the graph defines '{}' twice", printable(name));
  }
}

aten::ValueId Scope::define(const std::string& name) {
  const aten::ValueId id = builder_.new_value();
  bind(name, {aten::Ref{id}});
  if (auto example = read_example(optional(optional(graph_, "tensor_values"), name))) {
    builder_.graph.examples[id] = std::move(*example);
  }
  return id;
}

void Scope::define_wrapper(const std::string& name, const PickledTensor& wrapper) {
  wrappers_.emplace(name, wrapper);
}

Argument Scope::lookup(const std::string& name) const {
  if (const auto wrapper = wrappers_.find(name); wrapper != wrappers_.end()) {
    fail<UnsupportedError>(
        "weight '{}' is a tensor subclass whose arithmetic is in Python, not in the graph; save "
        "the model with pumice.export, or call run_decompositions() on the program first",
        wrapper->second.name());
  }
  const auto found = values_.find(name);
  if (found == values_.end()) {
    fail<FormatError>("the graph uses '{}' before defining it", printable(name));
  }
  return found->second;
}

Argument Scope::argument(const Json& json) {
  const Choice choice = choice_of(json);
  return item(choice.kind, choice.value);
}

Argument Scope::item(std::string_view kind, const Json& value) {
  builder_.count_arguments(1);
  if (kind == "as_tensor") return lookup(text_of(value.at("name")));
  if (kind == "as_name") return lookup(text_of(value));
  if (kind == "as_none") return {};
  if (kind == "as_int") return {integer_of(value)};
  if (kind == "as_float") return {real_of(value)};
  if (kind == "as_bool") return {value.get<bool>()};
  if (kind == "as_string" || kind == "as_operator") return {text_of(value)};
  if (kind == "as_scalar_type") {
    return {float8_name(value).empty() ? dtype_of(value, "a tensor in the graph") : DType::uint8};
  }
  if (kind == "as_device") return {text_of(value.at("type"))};
  if (kind == "as_layout") {
    return {enum_name(value, {"sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc",
                              "mkldnn", "strided"})};
  }
  if (kind == "as_memory_format") {
    return {enum_name(
        value, {"contiguous_format", "channels_last", "channels_last_3d", "preserve_format"})};
  }
  if (kind == "as_complex") {
    return {aten::ComplexNumber{real_of(value.at("real")), real_of(value.at("imag"))}};
  }
  if (is_nested_choice(kind)) return argument(value);
  if (kind == "as_tuple") {
    Argument::List list;
    for (const Json& element : items_of(value)) list.push_back(argument(element));
    return {std::move(list)};
  }
  if (const std::string_view inner = item_kind(kind); !inner.empty()) {
    Argument::List list;
    for (const Json& element : items_of(value)) list.push_back(item(inner, element));
    return {std::move(list)};
  }
  // Subgraphs, dictionaries and objects only go to operators that the table lacks. A placeholder
  // lets those be reported together with every other missing operator.
  return {fmt::format("<{}>", printable(kind))};
}

void Scope::read_nodes() {
  for (const Json& node : items_of(graph_.at("nodes"))) {
    std::string op = operator_name(text_of(node.at("target")));
    if (op == "higher_order.wrap_with_set_grad_enabled") {
      inline_subgraph(node, 1, autocast_);
    } else if (op == "higher_order.wrap_with_autocast") {
      const bool enabled = node.at("inputs").at(2).at("arg").at("as_bool").get<bool>();
      inline_subgraph(node, 4, autocast_ || enabled);
    } else if (op == "higher_order.with_effects") {
      read_effect(node);
    } else if (op == "export.access_subclass_inner_tensor.default") {
      read_inner_tensor(node);
    } else if (!read_control_flow(node, op)) {
      read_call(node, std::move(op));
    }
  }
}

void Scope::read_call(const Json& json, std::string op) {
  aten::Node node{.op = std::move(op), .name = call_name(json)};
  for (const Json& input : items_of(json.at("inputs"))) {
    const size_t position = node.arguments.size();
    const bool by_position = node.op.starts_with("sym.") && position < 3;
    node.arguments.push_back(
        {by_position ? std::string(1, "abc"[position]) : printable(text_of(input.at("name"))),
         argument(input.at("arg"))});
  }
  adapt_to_float8(builder_, graph_, json, node);
  if (autocast_) apply_autocast(json, node);
  add_call(json, std::move(node));
}

void Scope::add_call(const Json& json, aten::Node node) {
  node.name = call_name(json);
  node.module = module_path(json);
  for (const std::string& name : result_names(json)) {
    node.outputs.push_back(name.empty() ? -1 : define(name));
  }
  builder_.add(std::move(node));
}

// A functional graph keeps calls with side effects in order by passing a token from each to the
// next. The wrapper takes a token, the operator and its arguments, and gives a token and its
// results. Calls stay in order here anyway, so the tokens are left out.
void Scope::read_effect(const Json& json) {
  const Json::array_t& inputs = items_of(json.at("inputs"));
  const Json& wrapped = json.at("inputs").at(1).at("arg").at("as_operator");
  aten::Node node{
      .op = operator_name(text_of(wrapped)), .name = "with_effects", .module = module_path(json)};
  for (const Json& input : std::span(inputs).subspan(2)) {
    node.arguments.push_back({printable(text_of(input.at("name"))), argument(input.at("arg"))});
  }
  const std::vector<std::string> results = result_names(json);
  for (size_t i = 1; i < results.size(); ++i) {
    if (!results[i].empty()) node.outputs.push_back(define(results[i]));
  }
  builder_.add(std::move(node));
}

void Scope::read_inner_tensor(const Json& json) {
  const Json& inputs = json.at("inputs");
  const auto wrapper = wrappers_.find(text_of(inputs.at(0).at("arg").at("as_tensor").at("name")));
  if (wrapper == wrappers_.end()) fail<UnsupportedError>("only weights may be tensor subclasses");
  const PickledTensor inner =
      wrapper->second.inner(text_of(inputs.at(1).at("arg").at("as_string")));
  const std::string& name = text_of(json.at("outputs").at(0).at("as_tensor").at("name"));
  if (inner.is_wrapper()) return define_wrapper(name, inner);
  aten::Weight weight =
      inner.weight(stored_dtype_of(graph_.at("tensor_values").at(name), inner.name()));
  weight.id = define(name);
  builder_.graph.weights.push_back(std::move(weight));
}

/// The wrapper's argument at `position` is the subgraph, and those after it are its inputs.
void Scope::inline_subgraph(const Json& json, size_t position, bool autocast) {
  const Json& operands = json.at("inputs");
  const Json& subgraph = operands.at(position).at("arg").at("as_graph").at("graph");
  const auto single = [](Argument value) {
    if (std::holds_alternative<Argument::List>(value.value) ||
        std::holds_alternative<std::string>(value.value)) {
      fail<FormatError>("a subgraph takes or returns something other than tensors and numbers");
    }
    return value;
  };

  Scope inner(builder_, subgraph, autocast);
  for (const Json& input : items_of(subgraph.at("inputs"))) {
    const Json& operand = operands.at(++position).at("arg");
    for (const std::string& name : names_in(input)) {
      if (!name.empty()) inner.bind(name, single(argument(operand)));
    }
  }
  inner.read_nodes();
  const std::vector<std::string> results = result_names(json);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].empty()) continue;
    bind(results[i], single(inner.argument(subgraph.at("outputs").at(i))));
  }
}

std::optional<DType> Scope::float_dtype(const Json& argument) const {
  const Json& tensor = optional(argument, "as_tensor");
  if (tensor.is_null()) return {};
  const std::string& name = text_of(tensor.at("name"));
  if (!float8_name(graph_, name).empty()) return {};
  const DType dtype = dtype_of(graph_.at("tensor_values").at(name).at("dtype"), printable(name));
  return is_float(dtype) ? std::optional(dtype) : std::nullopt;
}

// Under autocast the graph holds none of the casts that PyTorch makes on the way into an operator.
// They show in the dtype recorded for its result, whichever device's rules were in force.
void Scope::apply_autocast(const Json& json, aten::Node& node) {
  const Json& outputs = json.at("outputs");
  const bool states_dtype = std::ranges::any_of(node.arguments, [](const auto& named) {
    return std::holds_alternative<DType>(named.argument.value);
  });
  if (outputs.empty() || states_dtype) return;
  const std::optional<DType> result = float_dtype(outputs.at(0));
  if (!result) return;

  std::vector<std::pair<Argument*, DType>> operands;
  const auto consider = [&](const Json& source, Argument& operand) {
    const std::optional<DType> dtype = float_dtype(source);
    if (dtype && std::holds_alternative<aten::Ref>(operand.value)) {
      operands.emplace_back(&operand, *dtype);
    }
  };
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const Json& source = json.at("inputs").at(i).at("arg");
    Argument& operand = node.arguments[i].argument;
    consider(source, operand);
    const Json& tensors = optional(source, "as_tensors");
    for (size_t j = 0; j < tensors.size(); ++j) {
      consider({{"as_tensor", tensors.at(j)}}, std::get<Argument::List>(operand.value)[j]);
    }
  }
  // An operator that merely follows one input, as batch norm does, keeps its fp32 parameters.
  const bool follows_an_input =
      std::ranges::any_of(operands, [&](const auto& operand) { return operand.second == *result; });
  if (follows_an_input && !autocast_lowers(node.op)) return;
  for (const auto& [operand, dtype] : operands) {
    if (dtype == *result) continue;
    auto& tensor = std::get<aten::Ref>(operand->value);
    tensor = builder_.cast(tensor, *result, node.name + "_cast");
  }
}

}  // namespace pumice::formats::pt2
