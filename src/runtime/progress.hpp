#pragma once

#include <chrono>
#include <mutex>
#include <string_view>
#include <thread>

#include "pumice/options.hpp"

namespace pumice::runtime {

/// While it lives, what this thread reports goes to the options' `on_progress`.
class LoadWatch {
 public:
  explicit LoadWatch(const Options& options);
  ~LoadWatch();
  LoadWatch(const LoadWatch&) = delete;
  LoadWatch& operator=(const LoadWatch&) = delete;

 private:
  const Options* outer_;
};

/// Throws CancelledError if the program wants no more.
void report_progress(std::string_view stage, int64_t done, int64_t total);

/// A count of steps, which the thread that made it reports. If the program has called
/// `internal::show_progress`, it also appears on one line of the terminal once the work has proved
/// slow, and is wiped at its end.
class Progress {
 public:
  Progress(std::string_view doing, size_t total);
  ~Progress();

  /// Thread-safe.
  void step();
  /// Reports the end, unless that was this thread's last step.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  std::string_view doing_;
  size_t total_;
  /// Another on its thread has the line.
  bool is_nested_;
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  size_t done_ = 0;
  size_t reported_ = 0;
  /// Of the line on the screen.
  int width_ = 0;
};

}  // namespace pumice::runtime
