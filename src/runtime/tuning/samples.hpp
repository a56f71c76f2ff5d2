#pragma once

#include "runtime/tuning/rehearsal.hpp"

namespace pumice::runtime {

/// Sizes to tune for, with the default kernels for them.
struct Sample {
  std::vector<int64_t> symbols;
  Program program;
  /// One for each problem that no earlier node or sample has, in ascending order.
  std::vector<NodeId> nodes;
};

/// A model of fixed sizes has one sample. A dynamic one has the sizes of its example, and one for
/// each other class of sizes in a range that the device runs in seconds, the likeliest first.
std::vector<Sample> samples_of(const Subject& subject, const Target& target);

}  // namespace pumice::runtime
