#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "pumice/tensor.hpp"

namespace pumice::runtime {

/// A call that has been submitted, as the queue sees it.
class Flight {
 public:
  /// How it bears on the calls around it.
  struct Traits {
    const void* method = nullptr;
    /// It may fail, and leave wrong values where a later call could read them.
    bool is_risky = false;
    /// It closes the gate if it fails.
    bool latches = false;
    /// It changes nothing while the gate is closed.
    bool is_gated = false;
    /// The application may use its results without asking, so it cannot run again.
    bool is_final = false;
  };

  virtual ~Flight() = default;

  virtual bool is_running() const = 0;
  /// Blocks until the device is done with it, and says whether it closed the gate. It throws only
  /// for an interrupt, and may be called again.
  virtual bool wait() = 0;
  /// After `wait`, once: makes its result ready, running it again if need be.
  virtual void finish(bool was_skipped) noexcept = 0;

  // None of these changes once it is in the queue.
  uint64_t number = 0;
  Traits traits;
  /// The caller's tensors for its outputs.
  std::vector<Tensor> destinations;
};

/// The calls in flight on one device, in order. They are *settled* in that order too, by whichever
/// thread needs one to be, so Pumice has no thread of its own. Any thread may use this.
///
/// Locks are taken in this order: `admit`, the right to settle, `hold`, and a model's.
class CallQueue {
 public:
  using Lock = std::unique_lock<std::timed_mutex>;

  bool empty() const { return settled_ == submitted_; }
  std::vector<std::shared_ptr<Flight>> flights() const;

  /// No other thread adds a call while this is held.
  Lock admit();
  /// The same, once all calls are settled.
  Lock drain();
  /// No call that closed the gate is settled while this is held.
  Lock hold();
  /// Takes both locks.
  void push(std::shared_ptr<Flight> flight);

  void settle_through(uint64_t number);
  void settle_all() { settle_through(submitted_); }
  /// Settles the calls that write to this tensor's memory.
  void settle_writers_of(const Tensor& tensor);
  /// Settles only what the device is done with, and says whether that reached this call.
  bool try_settle_through(uint64_t number);
  void try_settle_all() { try_settle_through(submitted_); }

 private:
  class Settler;

  std::timed_mutex admission_;
  std::timed_mutex held_;

  /// Guards what follows it, and is never held for long.
  mutable std::mutex mutex_;
  std::condition_variable settler_left_;
  std::deque<std::shared_ptr<Flight>> flights_;
  bool has_settler_ = false;
  std::atomic<uint64_t> submitted_ = 0;
  std::atomic<uint64_t> settled_ = 0;
};

}  // namespace pumice::runtime
