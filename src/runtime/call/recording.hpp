#pragma once

#include <optional>

#include "runtime/plan/plan.hpp"

namespace pumice::runtime {

/// The commands of one run of a plan, kept to be submitted again. It holds the plan and the arena
/// that they use, so a segment may move on to others while the commands are in flight.
struct Recording {
  /// Copies on a queue of their own, and the semaphore between them and the kernels.
  struct Transfer {
    Transfer(const std::shared_ptr<gpu::Context>& context, gpu::Queue queue)
        : commands(context, queue), semaphore(context) {}

    gpu::Commands commands;
    gpu::Semaphore semaphore;
  };

  /// Hands it all to the device. If that throws, none of it is still running.
  void submit(std::vector<gpu::Signal> waits, std::vector<gpu::Signal> signals);
  bool is_running() const;
  /// As `gpu::Commands::wait`.
  void wait();

  std::shared_ptr<Plan> plan;
  /// Those of its frame, in the plan's launcher.
  Reports& reports;
  Arena arena;
  /// How often the segment's graph had been widened.
  int widenings = 0;
  /// The buffers of the inputs, the outputs and the state, and how the run is launched.
  std::vector<uint64_t> key;

  gpu::Commands work;
  std::optional<Transfer> upload;
  std::optional<Transfer> download;
};

}  // namespace pumice::runtime
