#pragma once

#include <vector>

#include "runtime/memory/constant.hpp"
#include "runtime/plan/launcher.hpp"
#include "runtime/plan/tensor_sizes.hpp"

namespace pumice::runtime {

/// Turns a graph's weights into the constants that its calls read.
class ConstantBuilder {
 public:
  /// Builds the pipelines, but touches no weight yet. `present` has, by node, the constants that
  /// are on the device already.
  ConstantBuilder(OpenDevice& device, const Graph& graph, std::vector<Constant> present,
                  const Options& options, const Target& target);

  const Program& program() const { return launcher_.program(); }
  /// What the result of `run` will hold, and how much of that is not on the device yet.
  int64_t kept_bytes() const;
  int64_t new_bytes() const;

  /// Uploads and computes in batches, freeing what is no longer needed after each. The result has
  /// each weight and constant node that calls read, and an empty entry for other nodes.
  std::vector<Constant> run(bool poison);
  /// After `run`: the constants that did not fit fp16, which make its result worthless.
  const std::vector<Overflow>& overflows() const { return overflows_; }

 private:
  class Batch;

  /// By tensor: it has to be uploaded or computed.
  std::vector<bool> missing() const;

  OpenDevice& device_;
  const Graph& graph_;
  std::vector<Constant> present_;
  Launcher launcher_;
  TensorSizes sizes_;
  /// By tensor.
  std::vector<bool> kept_;
  std::vector<Overflow> overflows_;
};

}  // namespace pumice::runtime
