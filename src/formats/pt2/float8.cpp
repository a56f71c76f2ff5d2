#include "formats/pt2/float8.hpp"

#include <algorithm>
#include <array>

#include "formats/pt2/nodes.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

/// Whether the operator's result is made of whole elements of its operands, whatever they mean.
bool only_moves_elements(std::string_view op) {
  constexpr std::array names = {
      "alias",     "cat",     "chunk",      "clone",    "contiguous",       "detach",
      "embedding", "expand",  "flatten",    "flip",     "gather",           "index_select",
      "index",     "mT",      "lift_fresh", "narrow",   "numpy_T",          "permute",
      "repeat",    "reshape", "select",     "slice",    "split_with_sizes", "repeat_interleave",
      "split",     "squeeze", "stack",      "t",        "transpose",        "unbind",
      "unflatten", "view",    "unsqueeze",  "_to_copy", "_unsafe_view",     "to"};
  return std::ranges::any_of(names, [&](std::string_view name) {
    return op.starts_with(fmt::format("aten.{}.", name)) ||
           op.starts_with(fmt::format("aten.{}_copy.", name));
  });
}

/// Of each tensor in an argument, as `float8_name` gives it.
std::vector<std::string_view> float8_names(const Json& graph, const Json& argument) {
  std::vector<std::string_view> formats;
  for (const std::string& name : names_in(argument)) formats.push_back(float8_name(graph, name));
  return formats;
}

void require_plain_move(const Json& graph, const Json& json, const aten::Node& node,
                        std::string_view format) {
  const auto operands = float8_names(graph, json.at("inputs").at(0).at("arg"));
  const bool keeps_format = std::ranges::count(operands, format) == std::ssize(operands);
  if (keeps_format && only_moves_elements(node.op)) return;
  fail<UnsupportedError>("{} '{}' computes a {}; only weights may have that dtype", node.op,
                         node.name, format);
}

}  // namespace

std::string_view float8_name(const Json& meta_or_type) {
  const Json& type = meta_or_type.is_object() ? optional(meta_or_type, "dtype") : meta_or_type;
  const std::string_view name = type.is_number_integer() ? dtype_name(integer_of(type)) : "";
  return name.starts_with("float8") ? name : "";
}

std::string_view float8_name(const Json& graph, const std::string& tensor) {
  return float8_name(optional(optional(graph, "tensor_values"), tensor));
}

DType stored_dtype_of(const Json& meta, std::string_view what) {
  return float8_name(meta).empty() ? dense_dtype_of(meta, what) : DType::uint8;
}

void adapt_to_float8(GraphBuilder& builder, const Json& graph, const Json& json, aten::Node& node) {
  if (node.op == "aten.view.dtype" || node.op == "aten.view_copy.dtype") return;
  for (const Json& output : items_of(json.at("outputs"))) {
    for (const std::string_view format : float8_names(graph, output)) {
      if (!format.empty()) return require_plain_move(graph, json, node, format);
    }
  }
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const auto formats = float8_names(graph, json.at("inputs").at(i).at("arg"));
    aten::Argument& argument = node.arguments[i].argument;
    auto* list = std::get_if<aten::Argument::List>(&argument.value);
    const std::span<aten::Argument> items = list ? std::span(*list) : std::span(&argument, 1);
    for (size_t k = 0; k < std::min(items.size(), formats.size()); ++k) {
      if (formats[k].empty()) continue;
      items[k] = {builder.call("pumice.decode_float8.default", node.name + "_decoded",
                               {{"self", items[k]}, {"format", {std::string(formats[k])}}})};
    }
  }
}

}  // namespace pumice::formats::pt2
