#pragma once

#include <map>
#include <vector>

#include "ir/graph/graph.hpp"
#include "pumice/model.hpp"

namespace pumice::runtime {

struct OpenDevice;

/// The inputs of a call, as the graph takes them.
struct Arguments {
  /// In the ports' dtypes, on the host or on the model's device.
  std::vector<Tensor> inputs;
  std::vector<int64_t> symbols;
  /// The caller's tensors for the outputs, or none.
  std::vector<Tensor> destinations;
  /// Some input came resident, so the outputs will be.
  bool resident = false;
};

/// Checks and converts inputs, and solves for the symbols. The destinations' shapes are left to be
/// checked when they are known. Throws InputError.
Arguments read_arguments(const Graph& graph, OpenDevice& device, const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& destinations);
/// Whether that has to bring the elements of a resident input to the host.
bool reads_resident_inputs(const Graph& graph, const OpenDevice& device,
                           const std::vector<Tensor>& inputs);

/// Throws InputError unless the call can write to each of `Graph::written_inputs`.
void check_writable(const Graph& graph, const std::vector<Tensor>& inputs);

/// Throws InputError unless these symbols meet the requirements, but returns a warning for
/// each failed guard of unknown origin, unless `guards` is strict.
std::vector<std::string> check_requirements(std::span<const Requirement> requirements,
                                            std::span<const int64_t> symbols, Guards guards);

/// Puts named inputs in their places after the positional ones. Throws InputError.
std::vector<Tensor> order_inputs(const Graph& graph, std::vector<Tensor> positional,
                                 const std::map<std::string, Tensor>& named);

}  // namespace pumice::runtime
