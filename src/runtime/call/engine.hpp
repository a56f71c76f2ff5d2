#pragma once

#include <list>
#include <mutex>
#include <unordered_set>

#include "pumice/model.hpp"
#include "runtime/call/ports.hpp"
#include "runtime/internal.hpp"
#include "runtime/model/state.hpp"

namespace pumice::runtime {

/// A loaded model: its constants, its plans and their recordings. Calls take turns.
class Engine {
 public:
  /// Takes a lowered graph through the passes and onto the device. Throws TierError if a shader
  /// of `target`'s tier cannot be built.
  Engine(std::shared_ptr<OpenDevice> device, Graph lowered, const Options& options, Target target);

  const Graph& graph() const { return graph_; }
  const Device& device() const { return device_->capabilities().device; }
  const std::shared_ptr<OpenDevice>& open_device() const { return device_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  std::vector<internal::KernelProfile> profile(const std::vector<Tensor>& inputs, int runs);

  void reset();

  Stats stats() const;
  std::string describe() const;

 private:
  struct Recording {
    const Plan* plan = nullptr;
    /// The buffers of the inputs and outputs.
    std::vector<uint64_t> key;
    gpu::Commands commands;
  };

  /// Waits for the model's turn, in a way that an interrupt can end.
  std::unique_lock<std::timed_mutex> take_turn() const;
  /// Undoes what a DeviceError may have left unfinished.
  void recover();
  void note_shaders(const Program& program);
  Plan& plan_for(const std::vector<int64_t>& symbols);
  /// Makes the current plan, its parameters and the arena suit these symbols.
  void set_symbols(const std::vector<int64_t>& symbols);
  gpu::Commands record(const State& state, bool timed) const;
  /// For the current plan and routes.
  gpu::Commands& recording();
  void launch(gpu::Commands& commands);
  /// By kernel, its microseconds in each run.
  std::vector<std::vector<double>> time_kernels(const Arguments& arguments, int runs);

  Stats stats_unlocked() const;

  std::shared_ptr<OpenDevice> device_;
  Options options_;
  Target target_;
  bool poison_;
  Graph graph_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  /// By node.
  std::vector<gpu::Buffer> constants_;

  mutable std::timed_mutex mutex_;

  std::list<Plan> plans_;
  Plan* plan_ = nullptr;
  /// What the current plan is set for. Absent until a call has set it, and after a failure.
  std::optional<std::vector<int64_t>> symbols_;
  std::unordered_set<std::string> warned_;
  State state_;
  /// A failure came between two writes of the state.
  bool state_is_torn_ = false;
  Arena arena_;
  Ports ports_;
  /// The most recently used first.
  std::list<Recording> recordings_;
  std::vector<uint64_t> key_;

  /// The hashes of the distinct shaders so far.
  std::unordered_set<size_t> shaders_;
  Stats stats_;
};

}  // namespace pumice::runtime

namespace pumice {

class Model::Impl : public runtime::Engine {
 public:
  using Engine::Engine;
};

struct ModelAccess {
  static runtime::Engine& engine(const Model& model) { return *model.impl_; }
};

}  // namespace pumice
