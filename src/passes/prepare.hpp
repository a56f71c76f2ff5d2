#pragma once

#include "ir/graph/graph.hpp"

namespace pumice::passes {

/// Everything that holds for all sizes: folds, fuses, and chooses precision and layouts.
/// Each node of the result is an input, a weight, or needed by an output.
Graph prepare(Graph graph, const Options& options, const Target& target);

}  // namespace pumice::passes
