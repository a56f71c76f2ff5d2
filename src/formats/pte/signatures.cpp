#include "formats/pte/signatures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

namespace pumice::formats::pte {
namespace {

struct Row {
  std::string_view op;
  /// The overload that writes into `out` arguments, if there is one.
  std::string_view out_overload;
  std::string_view arguments;
};

constexpr auto rows = std::to_array<Row>({
#include "formats/pte/signatures.inc"
});

/// Operators that differ from one of ATen's only in how ExecuTorch keeps the result in memory.
std::string_view plain_form(std::string_view op) {
  if (op == "dim_order_ops._to_dim_order_copy.default") return "aten._to_copy.default";
  if (op == "dim_order_ops._clone_dim_order.default") return "aten.clone.default";
  if (op == "dim_order_ops._empty_dim_order.default") return "aten.empty.memory_format";
  return op;
}

Signature make_signature(const Row& row, bool is_out) {
  Signature signature{std::string(plain_form(row.op))};
  // An `out` overload takes these four from the tensor that it writes.
  signature.dtype_from_result = is_out && row.arguments.find("pin_memory") != std::string::npos;
  for (std::string_view rest = row.arguments; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    const bool is_placement = name == "layout" || name == "device" || name == "pin_memory";
    if (signature.dtype_from_result && (is_placement || name == "dtype")) continue;
    const bool is_order = name == "memory_format" || name == "dim_order";
    signature.arguments.push_back(is_placement || is_order ? "" : name);
  }
  return signature;
}

std::optional<Signature> find(const std::string& op) {
  static const auto signatures = [] {
    std::map<std::string, Signature> all;
    for (const Row& row : rows) {
      all.emplace(row.op, make_signature(row, false));
      if (row.out_overload.empty()) continue;
      const std::string_view base = row.op.substr(0, row.op.rfind('.'));
      all.emplace(fmt::format("{}.{}", base, row.out_overload), make_signature(row, true));
    }
    return all;
  }();
  const auto found = signatures.find(op);
  return found == signatures.end() ? std::nullopt : std::optional(found->second);
}

/// Python's operators on sizes.
std::optional<Signature> size_operator(std::string_view name) {
  constexpr std::array unary = {"neg", "ceil", "round", "trunc", "sym_not", "sym_int", "sym_float"};
  constexpr std::array binary = {"add", "sub", "mul", "truediv", "floordiv", "mod",    "eq",
                                 "lt",  "le",  "gt",  "ge",      "sym_min",  "sym_max"};
  const std::string op = fmt::format("sym.{}", name);
  if (std::ranges::count(unary, name) > 0) return Signature{op, {"a"}};
  if (std::ranges::count(binary, name) > 0) return Signature{op, {"a", "b"}};
  if (name == "sym_ite") return Signature{op, {"a", "b", "c"}};
  return std::nullopt;
}

}  // namespace

std::optional<Signature> kernel_signature(std::string_view name, std::string_view overload) {
  const size_t colons = name.find("::");
  if (colons == std::string_view::npos) return std::nullopt;
  const std::string_view space = name.substr(0, colons);
  name.remove_prefix(colons + 2);
  if (space != "executorch_prim") {
    return find(fmt::format("{}.{}.{}", space, name, overload.empty() ? "default" : overload));
  }
  if (name == "et_view") return Signature{"aten.view.default", {"self", "size"}};
  return size_operator(name);
}

std::optional<Signature> vulkan_signature(std::string_view name) {
  // Only operators of the Edge dialect are written with their namespace.
  for (std::string_view space : {"", "aten.", "llama.", "et_vk."}) {
    if (auto signature = find(fmt::format("{}{}", space, name))) return signature;
  }
  return size_operator(name);
}

}  // namespace pumice::formats::pte
