#pragma once

#include <vector>

#include "pumice/tensor.hpp"
#include "runtime/model/state.hpp"

namespace pumice::runtime {

/// What one run of a segment is given.
struct Invocation {
  std::vector<Tensor> inputs;
  std::vector<int64_t> symbols;
  /// By output: it stays on the device.
  std::vector<bool> resident;
  /// What the states of the segment's graph are: the model's, or else a loop's resident stacks.
  State* state = nullptr;
  std::vector<Tensor> stacks;
  /// The caller's tensors for the first outputs.
  std::vector<Tensor> destinations;
};

}  // namespace pumice::runtime
