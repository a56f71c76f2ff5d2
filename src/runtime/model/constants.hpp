#pragma once

#include <vector>

#include "runtime/plan/launcher.hpp"
#include "runtime/plan/tensor_sizes.hpp"

namespace pumice::runtime {

/// Turns a graph's weights into the constants that its calls read.
class ConstantBuilder {
 public:
  /// Builds the pipelines, but touches no weight yet.
  ConstantBuilder(OpenDevice& device, const Graph& graph, Program program, const Options& options,
                  const Target& target);

  const Program& program() const { return launcher_.program(); }
  /// What the result of `run` will hold.
  int64_t kept_bytes() const;

  /// Uploads and computes in batches, freeing what is no longer needed after each. The result has
  /// a buffer for each weight and constant node that calls read, and an empty one for other nodes.
  std::vector<gpu::Buffer> run(bool poison);

 private:
  class Batch;

  OpenDevice& device_;
  const Graph& graph_;
  Launcher launcher_;
  TensorSizes sizes_;
  /// By tensor.
  std::vector<bool> kept_;
};

}  // namespace pumice::runtime
