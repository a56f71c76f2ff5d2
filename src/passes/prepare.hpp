#pragma once

#include "ir/graph/graph.hpp"
#include "ir/target.hpp"

namespace pumice::passes {

/// Everything that holds for all sizes: fuses, and chooses precision and layouts.
/// Each node of the result is an input, a weight, or needed by an output.
Graph prepare(Graph graph, const Options& options, const Target& target);

}  // namespace pumice::passes
