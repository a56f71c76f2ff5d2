#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dtype.hpp"

// A .pte passes arguments by position, while the operator table asks for them by name.
namespace pumice::formats::pte {

struct Signature {
  /// The functional overload, as the operator table knows it.
  std::string op;
  /// An empty name marks an argument to drop: a device, a layout, an order in memory.
  std::vector<std::string_view> arguments;
  /// The call lacks the `dtype` that `op` takes, as its result shows it.
  bool dtype_from_result = false;
};

/// For a kernel such as "aten::add" and "out", without the arguments that receive its results.
std::optional<Signature> kernel_signature(std::string_view name, std::string_view overload);

/// For an operator of a Vulkan delegate, such as "aten.add.Tensor", "sym_size.int" or "add".
std::optional<Signature> vulkan_signature(std::string_view name);

}  // namespace pumice::formats::pte
