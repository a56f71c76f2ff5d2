#include "runtime/progress.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "platform/system.hpp"
#include "runtime/internal.hpp"

namespace pumice {
namespace {

constexpr std::chrono::milliseconds patience(500);

std::atomic<bool> wanted = false;
thread_local int open_counts = 0;

}  // namespace

void internal::show_progress() { wanted = true; }

runtime::Progress::Progress(std::string_view doing, size_t total)
    : doing_(doing), total_(total), is_nested_(open_counts++ > 0) {}

void runtime::Progress::step() {
  const std::scoped_lock lock(mutex_);
  // Tuning finds more to do as it goes.
  total_ = std::max(total_, ++done_);
  if (is_nested_) return;
  if (!wanted || Clock::now() - start_ < patience || !platform::stderr_is_terminal()) return;
  width_ = std::fprintf(stderr, "\rpumice: %.*s %zu/%zu", int(doing_.size()), doing_.data(), done_,
                        total_);
}

runtime::Progress::~Progress() {
  --open_counts;
  if (width_ > 0) std::fprintf(stderr, "\r%*s\r", width_, "");
}

}  // namespace pumice
