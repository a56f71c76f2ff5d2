#pragma once

#include <mutex>

#include "runtime/internal.hpp"
#include "runtime/model/state.hpp"
#include "runtime/model/weights.hpp"

namespace pumice::runtime {

/// What the methods of one model share, and what outlives their calls.
class LoadedModel {
 public:
  explicit LoadedModel(std::shared_ptr<OpenDevice> device)
      : device(std::move(device)), state(this->device->context) {}

  /// Calls take turns, as they share state and plans. An interrupt can end the wait.
  std::unique_lock<std::timed_mutex> lock();
  /// The same, once the calls that are in flight on the device have been settled.
  std::unique_lock<std::timed_mutex> take_turn();

  const std::shared_ptr<OpenDevice> device;
  Weights weights;
  int64_t weight_bytes = 0;
  /// As loaded. Each clone has one of its own.
  State state;
  internal::TuningReport tuning;

 private:
  std::timed_mutex mutex_;
};

}  // namespace pumice::runtime
