#pragma once

#include <functional>
#include <span>

#include "formats/builder.hpp"
#include "formats/pte/data.hpp"

namespace pumice::formats::pte {

/// One argument of a delegate call. Inputs come first and results last, with no mark between.
struct Operand {
  /// Upper bounds; absent for a number.
  std::optional<std::vector<int64_t>> sizes;
  /// The program already has its value, so it is surely an input.
  bool is_defined = false;
  std::function<aten::Argument()> read;
  /// Takes a result, along with its dtype if that is sure.
  std::function<void(aten::Ref, std::optional<DType>)> write;
};

/// Adds the operators of a VulkanBackend blob to the graph, named after `name`.
void inline_vulkan(const Bytes& blob, std::span<const Operand> operands, const std::string& name,
                   Data& data, GraphBuilder& builder);

}  // namespace pumice::formats::pte
