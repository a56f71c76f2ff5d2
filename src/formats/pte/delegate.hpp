#pragma once

#include "formats/pte/vulkan.hpp"

// One Vulkan delegate as a model of its own, for ExecuTorch's runtime to call.
namespace pumice::formats::pte {

/// An argument of the delegate's first call. Inputs come first and results last, with no mark
/// between, and results still have the sizes of their upper bounds.
struct DelegateArgument {
  /// Absent for a number.
  std::optional<std::vector<int64_t>> sizes;
  DType dtype = DType::int64;
  bool is_dynamic = false;
  /// Of a number.
  int64_t value = 0;
};

struct Delegate {
  aten::Graph graph;
  /// Which arguments the graph's inputs and outputs are.
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

Delegate read_delegate(const Bytes& blob, const NamedLookup& named,
                       std::span<const DelegateArgument> arguments);

/// Before there is a call: a graph with all the operators and weights, but not fit to be lowered.
aten::Graph preview_delegate(const Bytes& blob, const NamedLookup& named);

}  // namespace pumice::formats::pte
