#pragma once

#include <deque>

#include "runtime/tuning/comparison.hpp"
#include "runtime/tuning/rehearsal.hpp"

namespace pumice::runtime {

/// Runs each of `entrants` a few times, in turn, so that a change in the device's clock affects all
/// alike. Each has two timestamps, and the result is the median microseconds between them. One that
/// falls far behind is not run again.
std::vector<double> time_in_turn(std::span<gpu::Commands> entrants);

/// Checks and times other kernels for the node at which a rehearsal has stopped.
class Race {
 public:
  struct Result {
    /// Of one run. Absent if the driver could not build it, or if its result is wrong.
    std::optional<double> microseconds;
    bool is_wrong = false;
  };

  Race(const Subject& subject, const Target& target, const Rehearsal& rehearsal, NodeId node);

  /// Each program has kernels for the node alone.
  std::vector<Result> run(const std::vector<Program>& programs);

 private:
  /// One program, ready to run on the rehearsal's operands and into a result of its own.
  struct Entrant {
    Entrant(const Race& race, const Program& program);
    Launcher launcher;
    Workspace workspace;
  };

  /// Runs it once, and says whether its result is that of the rehearsal.
  bool check(Entrant& entrant);
  void plan_repeats(const Program& program, double microseconds);
  gpu::Commands record_timed(const Entrant& entrant) const;

  const Subject& subject_;
  const Target& target_;
  const Rehearsal& rehearsal_;
  NodeId node_;
  Comparison comparison_;

  /// How often a timed run repeats the kernels. 0 until one has been timed.
  int repeats_ = 0;
  /// By weight, a copy for each repeat but the first.
  std::map<TensorId, std::vector<gpu::Buffer>> copies_;
  /// Clearing it pushes all else out of the device's cache. Empty if the weights stay there.
  gpu::Buffer evictor_;
};

}  // namespace pumice::runtime
