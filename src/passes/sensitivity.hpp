#pragma once

#include "ir/graph/graph.hpp"
#include "passes/magnitudes.hpp"

namespace pumice::passes {

/// Where fp16's three digits are too few, whatever the range. Not every float is an activation:
/// an angle of 981 rounds by a quarter, and so does a pixel's coordinate, and a mask of -10000
/// wipes out the score that it is added to.
struct Sensitivity {
  /// By node: it must be stored with all its digits.
  std::vector<bool> stored;
  /// By node: its operands must keep theirs too.
  std::vector<bool> operands;
};

Sensitivity find_sensitive(const Graph& graph, const Magnitudes& magnitudes);

}  // namespace pumice::passes
