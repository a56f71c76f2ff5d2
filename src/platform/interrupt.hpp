#pragma once

#include <mutex>

// Long work stops early, where that leaves nothing half done, if the application wants it to.
namespace pumice::platform {

/// `wanted` is called often, from any thread that works for Pumice. Null never stops anything.
void set_interrupt_check(bool (*wanted)());

/// Whether this thread should now give up, by calling `throw_interrupted`.
bool interrupted();
[[noreturn]] void throw_interrupted();

inline void stop_if_interrupted() {
  if (interrupted()) throw_interrupted();
}

/// Waits for the lock, unless an interrupt comes first.
std::unique_lock<std::timed_mutex> lock_unless_interrupted(std::timed_mutex& mutex);

/// While one that is `active` lives, this thread is not interrupted.
class Uninterrupted {
 public:
  explicit Uninterrupted(bool active);
  ~Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;

 private:
  bool before_;
};

}  // namespace pumice::platform
