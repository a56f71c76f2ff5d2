#include "runtime/device/call_queue.hpp"

#include <algorithm>
#include <chrono>

#include "platform/interrupt.hpp"
#include "runtime/device/tensor.hpp"

namespace pumice::runtime {

/// The right to settle the oldest call, which one thread at a time has.
class CallQueue::Settler {
 public:
  /// Gets it, unless the call of this number is settled or another thread keeps it for `patience`.
  Settler(CallQueue& queue, uint64_t number, std::chrono::milliseconds patience) : queue_(queue) {
    gpu::refuse_after_fork();
    std::unique_lock lock(queue.mutex_);
    queue.settler_left_.wait_for(lock, patience,
                                 [&] { return !queue.has_settler_ || queue.settled_ >= number; });
    if (queue.has_settler_ || queue.settled_ >= number) return;
    queue.has_settler_ = true;
    oldest = queue.flights_.front();
  }

  ~Settler() {
    if (!oldest) return;
    const std::scoped_lock lock(queue_.mutex_);
    queue_.has_settler_ = false;
    queue_.settler_left_.notify_all();
  }

  void settle() {
    const bool closed_gate = oldest->wait();
    const platform::Uninterrupted whole(true);
    if (!closed_gate) return finish(*oldest, false);
    // The gated calls behind it have changed nothing, so each can now run as if it were new.
    const Lock held = queue_.hold();
    for (const auto& flight : queue_.flights()) {
      flight->wait();
      finish(*flight, flight != oldest && flight->traits.is_gated);
    }
  }

  /// Null without the right.
  std::shared_ptr<Flight> oldest;

 private:
  void finish(Flight& flight, bool was_skipped) {
    flight.finish(was_skipped);
    const std::scoped_lock lock(queue_.mutex_);
    queue_.settled_ = flight.number;
    queue_.flights_.pop_front();
  }

  CallQueue& queue_;
};

std::vector<std::shared_ptr<Flight>> CallQueue::flights() const {
  gpu::refuse_after_fork();
  const std::scoped_lock lock(mutex_);
  return {flights_.begin(), flights_.end()};
}

CallQueue::Lock CallQueue::admit() {
  gpu::refuse_after_fork();
  return platform::lock_unless_interrupted(admission_);
}

CallQueue::Lock CallQueue::drain() {
  Lock admitted = admit();
  settle_all();
  return admitted;
}

CallQueue::Lock CallQueue::hold() { return platform::lock_unless_interrupted(held_); }

void CallQueue::push(std::shared_ptr<Flight> flight) {
  const std::scoped_lock lock(mutex_);
  flight->number = submitted_ + 1;
  for (const Tensor& tensor : flight->destinations) {
    if (Writers* writers = TensorAccess::writers(tensor)) writers->last = flight->number;
  }
  flights_.push_back(std::move(flight));
  ++submitted_;
}

void CallQueue::settle_through(uint64_t number) {
  while (settled_ < number) {
    Settler settler(*this, number, std::chrono::milliseconds(50));
    if (settler.oldest) {
      settler.settle();
    } else {
      platform::stop_if_interrupted();
    }
  }
}

void CallQueue::settle_writers_of(const Tensor& tensor) {
  if (empty()) return;
  const auto overlaps = [&](const Tensor& other) { return TensorAccess::overlap(tensor, other); };
  for (const auto& flight : flights()) {
    if (std::ranges::any_of(flight->destinations, overlaps)) settle_through(flight->number);
  }
}

bool CallQueue::try_settle_through(uint64_t number) {
  while (settled_ < number) {
    Settler settler(*this, number, {});
    if (!settler.oldest || settler.oldest->is_running()) break;
    settler.settle();
  }
  return settled_ >= number;
}

}  // namespace pumice::runtime
