#pragma once

#include <list>
#include <unordered_set>

#include "pumice/model.hpp"
#include "runtime/call/ports.hpp"
#include "runtime/model/loaded_model.hpp"

namespace pumice::runtime {

/// A graph that runs on the device from end to end, with no step on the host. It has a plan for
/// each class of sizes, one arena for them all, and the commands that have been recorded from them.
class Segment {
 public:
  /// Takes a graph through the passes. What it reads of weights is added to `model`. Throws
  /// TierError if a shader of `target`'s tier cannot be built.
  Segment(LoadedModel& model, Graph lowered, const Options& options, const Target& target);

  const Graph& graph() const { return graph_; }
  const Plan& plan() const { return *plan_; }

  /// Returns when the device is done, and the outputs are right.
  std::vector<Tensor> run(const Invocation& invocation);
  /// By kernel of the plan for these symbols, its median microseconds. The state is spoilt.
  std::vector<double> time_kernels(const Invocation& invocation, int runs);
  /// Makes the current plan, its parameters and the arena suit these symbols.
  void set_symbols(const std::vector<int64_t>& symbols);

  /// Adds its own recordings, uniforms and arena.
  void add_to(Stats& stats) const;
  /// The hashes of the distinct shaders so far.
  const std::unordered_set<size_t>& shaders() const { return shaders_; }

 private:
  struct Recording {
    const Plan* plan = nullptr;
    /// The buffers of the inputs, the outputs and the state.
    std::vector<uint64_t> key;
    gpu::Commands commands;
  };

  /// A run between `submit` and `wait`.
  struct Run {
    const Invocation& invocation;
    /// Null if it changes no state of the model.
    State* state = nullptr;
    std::vector<Tensor> outputs;
    gpu::Commands* commands = nullptr;
  };

  /// Makes the first plan and the constants, unless one of those overflows.
  std::vector<Overflow> load();
  void note_shaders(const Program& program);
  Plan& add_plan(std::list<Plan>& plans, const Graph& graph, const std::vector<int64_t>& symbols);
  Plan& plan_for(const std::vector<int64_t>& symbols);
  /// Goes on with a graph that has the same nodes and constants, but other activations in fp16.
  /// If that cannot be planned for these symbols, the old one stays.
  void replace_graph(Graph graph, const std::vector<int64_t>& symbols);
  /// Undoes what a DeviceError may have left unfinished.
  void recover();

  // These are in segment_run.cpp.
  /// Writes the inputs and hands the work to the device.
  void submit(Run& run);
  /// Returns when the device has done it. The outputs are right unless something overflowed.
  std::vector<Overflow> wait(Run& run);
  /// Widens what overflowed and runs again, on the state as it was before.
  void run_wider(Run& run, const std::vector<Overflow>& overflows);
  /// The commands for the current plan and the routes of the ports.
  gpu::Commands& recording(State* state);
  void record(gpu::Commands& commands, const State* state, bool timed) const;

  LoadedModel& model_;
  Options options_;
  Target target_;
  /// For tests (PUMICE_POISON): memory is filled with NaNs before use, to expose reads of what no
  /// kernel wrote.
  bool poison_;
  /// So many of the graph's requirements are the method's to check. The passes add the others.
  size_t inherited_requirements_;
  Graph graph_;
  Ports ports_;
  /// By node.
  std::vector<Constant> constants_;

  std::list<Plan> plans_;
  Plan* plan_ = nullptr;
  /// What the current plan is set for. Absent until a call has set it, and after a failure.
  std::optional<std::vector<int64_t>> symbols_;
  Arena arena_;
  /// The most recently used first.
  std::list<Recording> recordings_;
  std::vector<uint64_t> key_;

  std::unordered_set<size_t> shaders_;
  int64_t recording_count_ = 0;
  /// Of the constants that no earlier segment had.
  int64_t new_weight_bytes_ = 0;
};

}  // namespace pumice::runtime
