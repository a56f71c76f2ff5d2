#pragma once

#include "runtime/memory/constant.hpp"
#include "runtime/plan/launcher.hpp"
#include "runtime/plan/tensor_sizes.hpp"

namespace pumice::runtime {

/// A graph that has been through the passes, with its constants on the device.
struct Subject {
  OpenDevice& device;
  const Graph& graph;
  /// By node.
  const std::vector<Constant>& constants;
  const Options& options;
};

/// A program's tensors at some sizes, each in memory of its own, for runs outside any call.
class Workspace {
 public:
  /// Only the constants are there at first.
  Workspace(const Subject& subject, const Program& program, std::span<const int64_t> symbols);

  Locations& locations() { return locations_; }
  const Locations& locations() const { return locations_; }
  /// Gives memory to each tensor of these kernels that has none. Inputs and state get random
  /// values, and the rest NaN, when `commands` run.
  void provide(std::span<const Kernel> kernels, gpu::Commands& commands);
  void release(TensorId tensor);

 private:
  void allocate(TensorId tensor, gpu::Commands& commands);
  void fill_randomly(TensorId tensor, gpu::Commands& commands);

  const Subject& subject_;
  const Program& program_;
  std::vector<int64_t> symbols_;
  TensorSizes sizes_;
  /// By tensor.
  std::vector<gpu::Buffer> buffers_;
  std::vector<gpu::Image> images_;
  Locations locations_;
  /// What the random values are copied from.
  std::vector<gpu::Buffer> patterns_;
};

/// Records kernels `first` up to `end` of a launcher, each after the one before.
void record_in_turn(gpu::Commands& commands, const Target& device, const Launcher& launcher,
                    int first, int end, const Locations& locations,
                    std::span<const int64_t> symbols);

/// Runs a program on random inputs, and stops after any node. The node's operands then hold values
/// that the model itself made, and its result is what other kernels for it must give.
class Rehearsal {
 public:
  Rehearsal(const Subject& subject, const Target& target, Program program,
            std::vector<int64_t> symbols);

  /// Nodes must come in ascending order.
  void run_through(NodeId node);

  const Program& program() const { return launcher_.program(); }
  const Locations& locations() const { return workspace_.locations(); }
  const std::vector<int64_t>& symbols() const { return symbols_; }

 private:
  void run_next_node();

  const Subject& subject_;
  std::vector<int64_t> symbols_;
  Launcher launcher_;
  Workspace workspace_;
  /// By kernel, the tensors that no later one binds.
  std::vector<std::vector<TensorId>> last_uses_;
  int released_ = 0;
  int next_ = 0;
};

}  // namespace pumice::runtime
