#include "platform/interrupt.hpp"

#include <atomic>
#include <chrono>

#include "pumice/error.hpp"

namespace pumice::platform {
namespace {

std::atomic<bool (*)()> interrupt_check = nullptr;
thread_local bool must_finish = false;

}  // namespace

void set_interrupt_check(bool (*wanted)()) { interrupt_check = wanted; }

bool interrupted() {
  const auto wanted = interrupt_check.load();
  return wanted != nullptr && !must_finish && wanted();
}

void throw_interrupted() { throw CancelledError("interrupted"); }

std::unique_lock<std::timed_mutex> lock_unless_interrupted(std::timed_mutex& mutex) {
  constexpr std::chrono::milliseconds poll_interval(50);
  std::unique_lock lock(mutex, std::try_to_lock);
  while (!lock && !lock.try_lock_for(poll_interval)) stop_if_interrupted();
  return lock;
}

Uninterrupted::Uninterrupted(bool active) : before_(must_finish) { must_finish |= active; }

Uninterrupted::~Uninterrupted() { must_finish = before_; }

}  // namespace pumice::platform
