#pragma once

#include "ir/graph/program.hpp"

namespace pumice::kernels {

/// The kernels that compute a prepared graph's constant nodes from its weights, once, at load.
/// Constants and weights are always buffers, and every plan shares them.
Program select_constants(const Graph& graph, const Target& target);

/// The kernels of one call, for the sizes in `shapes`.
Program select(const Graph& graph, const Options& options, const Target& target,
               ShapeClass& shapes);

}  // namespace pumice::kernels
