#include "runtime/model/loaded_model.hpp"

#include "platform/interrupt.hpp"

namespace pumice::runtime {

std::unique_lock<std::timed_mutex> LoadedModel::lock() {
  // A fork may have inherited the lock, and may share mapped memory with its parent.
  gpu::refuse_after_fork();
  return platform::lock_unless_interrupted(mutex_);
}

std::unique_lock<std::timed_mutex> LoadedModel::take_turn() {
  // A call of this model joins the queue only under this lock.
  if (auto turn = lock(); device->calls.empty()) return turn;
  const auto drained = device->calls.drain();
  return lock();
}

}  // namespace pumice::runtime
