#pragma once

#include "ir/graph/program.hpp"

namespace pumice::kernels {

/// The kernels that compute a prepared graph's constant nodes from its weights, once, at load.
/// Constants and weights are always buffers, and every plan shares them.
Program select_constants(const Graph& graph, const Target& target);

/// The kernels of one call, for the sizes in `shapes`: all of them, or those of one node.
Program select(const Graph& graph, const Options& options, const Target& target, ShapeClass& shapes,
               std::optional<NodeId> only = std::nullopt);

/// Where a graph's activations lie is a problem too, unless `Options::storage` says. Its candidates
/// are "buffer", the default, and "texture".
std::string storage_problem(const Graph& graph);

}  // namespace pumice::kernels
