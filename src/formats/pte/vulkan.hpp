#pragma once

#include <functional>
#include <span>

#include "formats/builder.hpp"

namespace pumice::formats::pte {

/// The upper bounds of a tensor's sizes; absent for a number.
using Bounds = std::optional<std::vector<int64_t>>;
/// Finds a weight by its key.
using NamedLookup = std::function<Bytes(std::string_view key)>;

/// One argument of a delegate call. Inputs come first and results last, with no mark between.
struct Operand {
  Bounds sizes;
  /// The program already has its value, so it is surely an input.
  bool is_defined = false;
  std::function<aten::Argument()> read;
  /// Takes a result, along with its dtype if that is sure.
  std::function<void(aten::Ref, std::optional<DType>)> write;
};

/// Adds the operators of a VulkanBackend blob to the graph, named after `name`.
void inline_vulkan(const Bytes& blob, std::span<const Operand> operands, const std::string& name,
                   const NamedLookup& named, GraphBuilder& builder);

struct VulkanPorts {
  std::vector<Bounds> inputs;
  /// The new contents of the delegate's own buffers come first.
  std::vector<Bounds> outputs;
};
VulkanPorts vulkan_ports(const Bytes& blob);

}  // namespace pumice::formats::pte
