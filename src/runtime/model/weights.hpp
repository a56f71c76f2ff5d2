#pragma once

#include <unordered_map>
#include <vector>

#include "gpu/resources.hpp"
#include "ir/graph/graph.hpp"

namespace pumice::runtime {

/// A model's constants on the device. Each is known by its source, which is a weight's name or a
/// formula over such weights, and by its layout. Graphs that read the same one thus share a buffer.
class Weights {
 public:
  /// By node: its buffer, or an empty one if it is not here.
  std::vector<gpu::Buffer> find(const Graph& graph) const;
  /// Keeps those of `buffers`, which go by node, that are not empty.
  void keep(const Graph& graph, const std::vector<gpu::Buffer>& buffers);

 private:
  std::unordered_map<uint64_t, gpu::Buffer> buffers_;
};

}  // namespace pumice::runtime
