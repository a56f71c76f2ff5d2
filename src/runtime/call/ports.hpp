#pragma once

#include "runtime/call/invocation.hpp"
#include "runtime/plan/plan.hpp"

namespace pumice::runtime {

/// How one input or output travels in a call.
struct Route {
  /// What kernels bind. Null for an input that none reads.
  const gpu::Buffer* bound = nullptr;
  /// Host memory that the call copies `copy_bytes` from or to, if the host does not touch `bound`.
  const gpu::Buffer* staging = nullptr;
  int64_t copy_bytes = 0;
  /// What kernels bind in the place of a buffer.
  const gpu::Image* image = nullptr;
  /// Of an output: the memory is the caller's.
  bool is_given = false;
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
  /// What comes before the kernels and after them, with or without the copies below.
  void record_entry(gpu::Commands& commands, bool uploads) const;
  void record_exit(gpu::Commands& commands, bool downloads) const;
  /// The copies from staging buffers and to them.
  int64_t upload_bytes() const;
  int64_t download_bytes() const;
  void record_uploads(gpu::Commands& commands) const;
  void record_downloads(gpu::Commands& commands) const;

  /// Replaces the host inputs by what `open` copied of them, as the caller may have changed them.
  void recall(std::vector<Tensor>& inputs) const;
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
  Tensor open_output(size_t place, const Invocation& invocation, const Plan& plan);
  /// Each of the inputs' images once.
  std::vector<const gpu::Image*> input_images() const;

  std::shared_ptr<OpenDevice> device_;
  bool poison_;
  std::vector<Buffers> inputs_;
  std::vector<Buffers> outputs_;
  /// The states of the graph that have no name.
  std::vector<Buffers> stacks_;
};

}  // namespace pumice::runtime
