#include "formats/pt2/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "formats/builder.hpp"

namespace pumice::formats::pt2 {
namespace {

using Names = std::vector<std::string>;

/// Longer names give way to numbered ones, so that nesting cannot multiply a file's size.
constexpr size_t longest_name = 200;

const Json& root_signature(const Json& module) {
  return module.at("module_call_graph").at(0).at("signature");
}

/// A tree is saved as JSON text inside the JSON, after a version number.
Json parse_tree(const Json& text) { return parse_json(text_of(text), "the call signature").at(1); }

/// The keys of a dictionary or the fields of a named tuple or dataclass; empty for a sequence.
Names keys_of(const Json& module, const Json& tree) {
  const Json& context = optional(tree, "context");
  if (!context.is_string()) return {};
  const std::string& text = text_of(context);
  const bool is_list = text.starts_with('[') && Json::accept(text);
  const Json listed = is_list ? parse_json(text, "the call signature") : Json();
  // Many trees may name the same fields, so no more of them is copied than is used.
  const Json& fields = optional(optional(module, "treespec_namedtuple_fields"), text);
  const Json* keys = is_list ? &listed : &optional(fields, "field_names");
  if (keys->is_array() && !keys->empty() && keys->front().is_array()) keys = &keys->front();
  if (!keys->is_array() || keys->size() != tree.at("children_spec").size()) return {};
  Names names;
  for (const Json& key : *keys) {
    if (key.is_structured() && !is_list) return {};
    names.push_back(key.is_string() ? text_of(key).substr(0, longest_name + 1) : key.dump());
  }
  return names;
}

void name_leaves(const Json& module, const Json& tree, const std::string& path, Names& names) {
  if (path.size() > longest_name) return;
  if (tree.at("type").is_null()) return names.push_back(path);
  const Json::array_t& children = items_of(tree.at("children_spec"));
  const Names keys = children.empty() ? Names() : keys_of(module, tree);
  for (size_t i = 0; i < children.size(); ++i) {
    const std::string key = keys.empty() ? std::to_string(i) : keys[i];
    name_leaves(module, children[i], path.empty() ? key : fmt::format("{}_{}", path, key), names);
  }
}

/// Names end up in `--input name=file` and in .npz archives, so they keep to letters and digits.
Names tidy(Names names, std::string_view stem, size_t count) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto is_foreign = [&](char c) {
    const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80) != 0;
    return !is_letter && !is_digit(c);
  };
  for (std::string& name : names) {
    std::ranges::replace_if(name, is_foreign, '_');
    if (name.empty()) name = stem;
    if (is_digit(name.front())) name = fmt::format("{}_{}", stem, name);
  }
  if (names.size() == count && std::set(names.begin(), names.end()).size() == count) return names;
  names.clear();
  for (size_t i = 0; i < count; ++i) names.push_back(numbered_name(stem, i, count));
  return names;
}

}  // namespace

Names input_paths(const Json& module) {
  const Json& signature = root_signature(module);
  const Json tree = parse_tree(signature.at("in_spec"));
  const Json& parameters = optional(signature, "forward_arg_names");
  const Json& positional = tree.at("children_spec").at(0).at("children_spec");
  Names names;
  for (size_t i = 0; i < positional.size(); ++i) {
    const std::string name = i < parameters.size() ? text_of(parameters.at(i))
                                                   : numbered_name("input", i, positional.size());
    name_leaves(module, positional.at(i), name, names);
  }
  name_leaves(module, tree.at("children_spec").at(1), "", names);
  return names;
}

Names input_names(const Json& module, size_t count) {
  return tidy(input_paths(module), "input", count);
}

Names output_names(const Json& module, size_t count) {
  Names names;
  name_leaves(module, parse_tree(root_signature(module).at("out_spec")), "", names);
  return tidy(std::move(names), "output", count);
}

}  // namespace pumice::formats::pt2
