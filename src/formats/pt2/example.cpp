#include "formats/pt2/example.hpp"

#include <algorithm>

#include "formats/limits.hpp"

namespace pumice::formats::pt2 {
namespace {

/// A constant, or the value that an expression had in the example. Else -1.
int64_t traced_value(const Json& sym_int) {
  const Json& expression = optional(sym_int, "as_expr");
  const Json& value =
      optional(expression.is_null() ? sym_int : optional(expression, "hint"), "as_int");
  return value.is_null() ? -1 : integer_of(value);
}

std::vector<int64_t> traced_values(const Json& sym_ints) {
  std::vector<int64_t> values;
  for (const Json& item : items_of(sym_ints)) values.push_back(traced_value(item));
  return values;
}

void split_into_parts(aten::Example& example) {
  for (int64_t& stride : example.strides) stride *= 2;
  example.offset *= 2;
  example.sizes.push_back(2);
  example.strides.push_back(1);
}

}  // namespace

std::optional<aten::Example> read_example(const Json& meta) {
  if (optional(meta, "sizes").is_null() || optional(meta, "strides").is_null()) return std::nullopt;
  aten::Example example = {.sizes = traced_values(meta.at("sizes")),
                           .strides = traced_values(meta.at("strides")),
                           .offset = traced_value(optional(meta, "storage_offset"))};
  if (example.sizes.size() != example.strides.size() || example.offset < 0) return std::nullopt;
  double elements = 1;
  auto extent = static_cast<double>(example.offset);
  for (size_t d = 0; d < example.sizes.size(); ++d) {
    if (example.sizes[d] < 0 || example.strides[d] < 0) return std::nullopt;
    const auto size = static_cast<double>(std::max<int64_t>(example.sizes[d], 1));
    elements *= size;
    extent += size * static_cast<double>(example.strides[d]);
  }
  if (std::max(elements, extent) > limits::elements) return std::nullopt;

  const Json& dtype = optional(meta, "dtype");
  if (!dtype.is_null() && dtype_name(integer_of(dtype)).starts_with("complex")) {
    split_into_parts(example);
  }

  const Json& device = optional(meta, "device");
  if (const Json& type = optional(device, "type"); !type.is_null()) example.device = text_of(type);
  if (const Json& index = optional(device, "index"); !index.is_null()) {
    example.device += ":" + std::to_string(integer_of(index));
  }
  return example;
}

}  // namespace pumice::formats::pt2
