#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <unordered_set>

#include "pumice/model.hpp"
#include "runtime/call/ports.hpp"
#include "runtime/call/recording.hpp"
#include "runtime/model/loaded_model.hpp"

namespace pumice::runtime {

/// How a run is handed to the device. The defaults are for one that has the device to itself.
struct Launch {
  /// Other calls may be in flight before it.
  bool follows_others = false;
  /// Its large copies go on queues of their own, beside the kernels of other calls.
  bool overlaps_copies = false;
  /// As in `Flight::Traits`.
  bool latches = false;
  bool is_gated = false;
  bool is_final = false;
  /// The application's semaphores. They are taken out of here once the device has them.
  std::vector<gpu::Signal> waits;
  std::vector<gpu::Signal> signals;
};

/// A graph that runs on the device from end to end, with no step on the host. It has a plan for
/// each class of sizes, one arena for them all, and the commands that have been recorded from them.
class Segment {
 public:
  /// The buffers that a run has to itself while it is in flight, and the recordings that bind them.
  struct Frame {
    Frame(size_t index, Ports ports) : index(index), ports(std::move(ports)) {}

    const size_t index;
    Ports ports;
    State::Backups backups;
    /// The most recently used first.
    std::list<std::shared_ptr<Recording>> recordings;
    std::atomic<bool> is_busy = false;
  };

  /// A run from its start until its outputs have been taken. It must not outlive the segment.
  struct Run {
    struct Free {
      void operator()(Frame* frame) const { frame->is_busy = false; }
    };

    std::unique_ptr<Frame, Free> frame;
    /// Null if it changes no state of the model.
    State* state = nullptr;
    std::shared_ptr<Recording> recording;
    std::vector<Tensor> outputs;
  };

  /// Takes a graph through the passes. What it reads of weights is added to `model`. Throws
  /// TierError if a shader of `target`'s tier cannot be built.
  Segment(LoadedModel& model, Graph lowered, const Options& options, const Target& target);

  const Graph& graph() const { return graph_; }
  const Plan& plan() const { return *plan_; }

  /// Returns when the device is done, and the outputs are right.
  std::vector<Tensor> run(const Invocation& invocation);
  /// Writes the inputs, hands the work to the device and returns.
  Run start(const Invocation& invocation, Launch& launch);
  /// The same, but into a VkCommandBuffer of the application's.
  Run record_into(const Invocation& invocation, void* command_buffer);
  /// When the device is done with the run: as `Reports::read`. This alone needs no lock.
  std::vector<Overflow> read_reports(const Run& run) const;
  /// Makes a run right that overflowed, or that the gate kept from running, and waits for that.
  void repeat(Run& run, Invocation invocation, const std::vector<Overflow>& overflows);
  /// For a run that overflowed and cannot be repeated: widens the graph for later ones, and throws.
  [[noreturn]] void give_up(const Run& run, const std::vector<Overflow>& overflows);
  /// By kernel of the plan for these symbols, its median microseconds. The state is spoilt.
  std::vector<double> time_kernels(const Invocation& invocation, int runs);
  /// Makes the current plan and the arena suit these symbols.
  void set_symbols(const std::vector<int64_t>& symbols);

  /// Adds its own recordings, uniforms and arena.
  void add_to(Stats& stats) const;
  /// The hashes of the distinct shaders so far.
  const std::unordered_set<size_t>& shaders() const { return shaders_; }

 private:
  /// Makes the first plan and the constants, unless one of those overflows.
  std::vector<Overflow> load();
  void note_shaders(const Program& program);
  std::shared_ptr<Plan> make_plan(const Graph& graph, const std::vector<int64_t>& symbols);
  std::shared_ptr<Plan> plan_for(const std::vector<int64_t>& symbols);
  /// Those of one plan, or all.
  void drop_recordings(const Plan* plan = nullptr);
  void tune_kernels();
  /// Goes on with a graph that has the same nodes and constants, but other activations in fp16.
  /// If that cannot be planned for these symbols, the old one stays.
  void replace_graph(Graph graph, const std::vector<int64_t>& symbols);
  /// Undoes what a DeviceError may have left unfinished.
  void recover();

  // These are in segment_run.cpp.
  /// Takes the first frame that is free.
  Run new_run(const Invocation& invocation);
  /// Writes the inputs and the parameters into the run's frame.
  void open(Run& run, const Invocation& invocation);
  /// The commands for the current plan and the routes of the run's ports.
  void find_recording(Run& run, const Launch& launch);
  std::shared_ptr<Recording> new_recording(const Run& run, const Launch& launch, gpu::Commands work,
                                           bool timed = false);
  /// Runs and waits. The outputs are right unless something overflowed.
  std::vector<Overflow> execute(Run& run, const Invocation& invocation, const Launch& launch);
  /// Puts the state back as the run found it.
  void undo(const Run& run) const;
  /// Widens what overflowed and runs again, on the state as it was before.
  void run_wider(Run& run, const Invocation& invocation, const std::vector<Overflow>& overflows);
  template <class Action>
  auto recovering(const Action& action);

  LoadedModel& model_;
  Options options_;
  Target target_;
  /// For tests (PUMICE_POISON): memory is filled with NaNs before use, to expose reads of what no
  /// kernel wrote.
  bool poison_;
  /// So many of the graph's requirements are the method's to check. The passes add the others.
  size_t inherited_requirements_;
  Graph graph_;
  /// Those of the graph, which may be replaced while a run reads these.
  const std::vector<std::string> faults_;
  int widenings_ = 0;
  /// By node.
  std::vector<Constant> constants_;

  std::vector<std::shared_ptr<Plan>> plans_;
  std::shared_ptr<Plan> plan_;
  /// What the current plan is set for. Absent until a call has set it, and after a failure.
  std::optional<std::vector<int64_t>> symbols_;
  Arena arena_;
  std::deque<Frame> frames_;
  std::vector<uint64_t> key_;

  std::unordered_set<size_t> shaders_;
  int64_t recording_count_ = 0;
  /// Of the constants that no earlier segment had.
  int64_t new_weight_bytes_ = 0;
};

}  // namespace pumice::runtime
