#pragma once

#include "runtime/plan/launcher.hpp"

namespace pumice::runtime {

/// The tensors that a model keeps on the device from call to call, and changes in place.
class State {
 public:
  /// Takes over `Graph::states`.
  State(std::shared_ptr<gpu::Context> context, Graph& graph);

  int64_t bytes() const;
  /// Makes the buffers, as the model starts out.
  void allocate();
  void reset();
  /// The same contents in buffers of their own, for runs that must leave no trace.
  State copy() const;
  void locate(Locations& locations) const;

 private:
  struct Entry {
    TensorId tensor = 0;
    int64_t bytes = 0;
    /// Empty for zeros, so that a cache takes no host memory.
    Bytes initial;
  };

  State(std::shared_ptr<gpu::Context> context, std::vector<Entry> entries);
  void make_buffers();

  std::shared_ptr<gpu::Context> context_;
  std::vector<Entry> entries_;
  std::vector<gpu::Buffer> buffers_;
};

}  // namespace pumice::runtime
