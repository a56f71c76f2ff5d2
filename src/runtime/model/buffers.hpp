#pragma once

#include <map>

#include "pumice/model.hpp"
#include "runtime/model/state.hpp"

// The state as the caller sees it: the module's buffers, as dense tensors.
namespace pumice::runtime {

/// Sorted by name.
std::vector<TensorInfo> describe_buffers(const State& state);
std::vector<Tensor> read_buffers(const State& state, const std::vector<std::string>& names);
/// Checks them all before it writes any.
void write_buffers(State& state, const std::map<std::string, Tensor>& tensors);

}  // namespace pumice::runtime
