#include "runtime/model/loaded_model.hpp"

#include <chrono>

#include "platform/interrupt.hpp"

namespace pumice::runtime {

std::unique_lock<std::timed_mutex> LoadedModel::take_turn() {
  constexpr std::chrono::milliseconds poll_interval(50);
  // A fork may have inherited the lock, and may share mapped memory with its parent.
  gpu::refuse_after_fork();
  std::unique_lock turn(mutex_, std::try_to_lock);
  while (!turn && !turn.try_lock_for(poll_interval)) platform::stop_if_interrupted();
  return turn;
}

}  // namespace pumice::runtime
