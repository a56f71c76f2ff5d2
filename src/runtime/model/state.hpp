#pragma once

#include <map>

#include "runtime/plan/launcher.hpp"

namespace pumice::runtime {

/// The tensors that a model keeps on the device from call to call and changes in place, by name.
class State {
 public:
  /// By name.
  using Backups = std::map<std::string, gpu::Buffer>;

  explicit State(std::shared_ptr<gpu::Context> context) : context_(std::move(context)) {}

  /// Takes over the initial contents of `Graph::states`. A name that is here already is shared.
  void add(Graph& graph);
  int64_t bytes() const;
  /// What `allocate` would take.
  int64_t missing_bytes() const;
  /// Makes the buffers that are missing, as the model starts out.
  void allocate();
  void reset();
  /// The same contents in buffers of their own, for runs that must leave no trace.
  State copy() const;
  /// Takes the contents of each of `other`'s tensors into its own of the same name.
  void copy_from(const State& other);
  std::vector<std::string> names() const;
  const gpu::Buffer& buffer(const std::string& name) const { return entries_.at(name).buffer; }
  /// Null unless this is the name of a buffer of the module.
  const BufferView* view(const std::string& name) const;
  const std::shared_ptr<gpu::Context>& context() const { return context_; }
  /// Throws DeviceError if the state `is_torn`.
  void require_whole() const;
  void locate(const Graph& graph, Locations& locations) const;

  /// For a call that may overflow fp16 and run again: backs up the tensors that it must first
  /// restore.
  void record_backup(const Graph& graph, Backups& backups, gpu::Commands& commands) const;
  /// Puts those copies back. Returns whether that undoes all that the call wrote.
  bool restore(const Graph& graph, const Backups& backups);

  /// A call has stopped between two of its writes, and no other may run before `reset`.
  bool is_torn = false;

 private:
  struct Entry {
    int64_t bytes = 0;
    /// Empty for zeros, so that a cache takes no host memory.
    Bytes initial;
    std::optional<BufferView> view;
    gpu::Buffer buffer;
  };

  void initialize(const std::vector<Entry*>& entries);
  bool needs_backup(const StateTensor& tensor) const;

  std::shared_ptr<gpu::Context> context_;
  std::map<std::string, Entry> entries_;
};

}  // namespace pumice::runtime
