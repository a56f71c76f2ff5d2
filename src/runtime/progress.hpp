#pragma once

#include <chrono>
#include <mutex>
#include <string_view>

namespace pumice::runtime {

/// A count on one line of the terminal, which appears once the work has proved slow and is wiped at
/// its end. Nothing is shown unless the program has called `internal::show_progress`.
class Progress {
 public:
  Progress(std::string_view doing, size_t total);
  ~Progress();

  /// Thread-safe.
  void step();

 private:
  using Clock = std::chrono::steady_clock;

  std::string_view doing_;
  size_t total_;
  /// Another on its thread has the line.
  bool is_nested_;
  Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  size_t done_ = 0;
  /// Of the line on the screen.
  int width_ = 0;
};

}  // namespace pumice::runtime
