#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph/graph.hpp"
#include "runtime/memory/constant.hpp"

namespace pumice::runtime {

/// A model's constants on the device. Each is known by its source, which is a weight's name or a
/// formula over such weights, and by its layout. Graphs that read the same one thus share it.
class Weights {
 public:
  /// By node: its constant, or an empty one if it is not here.
  std::vector<Constant> find(const Graph& graph) const;
  /// Keeps those of `constants`, which go by node, that are not empty.
  void keep(const Graph& graph, const std::vector<Constant>& constants);

 private:
  std::unordered_map<uint64_t, Constant> constants_;
};

}  // namespace pumice::runtime
