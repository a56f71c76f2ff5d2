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
  /// Takes a graph that has been through the passes. What it reads of weights and state is added to
  /// `model`. Throws TierError if a shader of `target`'s tier cannot be built.
  Segment(LoadedModel& model, Graph graph, const Options& options, Target target);

  const Graph& graph() const { return graph_; }
  Plan& plan() const { return *plan_; }
  /// For tests (PUMICE_POISON): memory is filled with NaNs before use, to expose reads of what no
  /// kernel wrote.
  bool poisons() const { return poison_; }

  bool is_set_for(const std::vector<int64_t>& symbols) const { return symbols_ == symbols; }
  /// Makes the current plan, its parameters and the arena suit these symbols.
  void set_symbols(const std::vector<int64_t>& symbols);
  /// Goes on with a graph that has the same nodes and constants, but other activations in fp16.
  /// If that cannot be planned for these symbols, the old one stays.
  void replace_graph(Graph graph, const std::vector<int64_t>& symbols);
  /// Undoes what a DeviceError may have left unfinished.
  void recover();

  /// The commands of a call, for the current plan and the routes of `ports`.
  gpu::Commands& recording(const Ports& ports);
  /// The same afresh, over another state, and with each kernel between two timestamps.
  gpu::Commands record_timed(const Ports& ports, const State& state) const;

  /// All but the dispatches of the last call.
  Stats stats() const;

 private:
  struct Recording {
    const Plan* plan = nullptr;
    /// The buffers of the inputs and outputs.
    std::vector<uint64_t> key;
    gpu::Commands commands;
  };

  /// Makes the first plan and the constants, unless one of those overflows.
  std::vector<Overflow> load();
  void note_shaders(const Program& program);
  Plan& add_plan(std::list<Plan>& plans, const Graph& graph, const std::vector<int64_t>& symbols);
  Plan& plan_for(const std::vector<int64_t>& symbols);
  void record(gpu::Commands& commands, const Ports& ports, const State& state, bool timed) const;

  LoadedModel& model_;
  Options options_;
  Target target_;
  bool poison_;
  Graph graph_;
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

  /// The hashes of the distinct shaders so far.
  std::unordered_set<size_t> shaders_;
  Stats stats_;
};

}  // namespace pumice::runtime
