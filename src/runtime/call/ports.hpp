#pragma once

#include "pumice/tensor.hpp"
#include "runtime/model/state.hpp"
#include "runtime/plan/plan.hpp"

namespace pumice::runtime {

/// What one run of a segment is given.
struct Invocation {
  std::span<const Tensor> inputs;
  const std::vector<int64_t>& symbols;
  /// By output: it stays on the device.
  const std::vector<bool>& resident;
  /// What the states of the segment's graph are: the model's, or else a loop's resident stacks.
  State* state = nullptr;
  std::span<const Tensor> stacks;
};

/// How one input or output travels in a call.
struct Route {
  /// What kernels bind. Null for an input that none reads.
  const gpu::Buffer* bound = nullptr;
  /// Host memory that the call copies `copy_bytes` from or to, if the host does not touch `bound`.
  const gpu::Buffer* staging = nullptr;
  int64_t copy_bytes = 0;
};

/// The buffers through which a segment's inputs arrive and its outputs leave.
class Ports {
 public:
  Ports(std::shared_ptr<OpenDevice> device, const Graph& graph, bool poison);

  /// Chooses the routes of a call and writes its host inputs. The result will be its outputs.
  std::vector<Tensor> open(const Invocation& invocation, const Plan& plan);

  /// Appends the routes' buffers and copy sizes. A recording can be replayed by calls with equal
  /// keys.
  void append_key(std::vector<uint64_t>& key) const;
  void locate(Locations& locations) const;
  /// The copies from staging buffers before the kernels, and to them after the kernels.
  void record_entry(gpu::Commands& commands) const;
  void record_exit(gpu::Commands& commands) const;

  /// After the run: fills in the host outputs.
  void close(std::vector<Tensor>& outputs) const;

 private:
  /// One port's buffers, each made when first needed.
  struct Buffers {
    Endpoint endpoint;
    Route route;
    gpu::Buffer direct;
    gpu::Buffer staging;
    gpu::Buffer staged;
    /// For resident outputs.
    std::shared_ptr<Pool> pool;
  };

  void route_through_host(Buffers& buffers, int64_t bytes, int64_t room, int64_t direct_limit,
                          gpu::Memory direct_memory);
  void open_input(Buffers& buffers, const Tensor& input, const Plan& plan);
  Tensor open_output(Buffers& buffers, std::span<const int64_t> symbols, bool resident,
                     const Plan& plan);

  std::shared_ptr<OpenDevice> device_;
  bool poison_;
  std::vector<Buffers> inputs_;
  std::vector<Buffers> outputs_;
  /// The states of the graph that have no name.
  std::vector<Buffers> stacks_;
};

}  // namespace pumice::runtime
