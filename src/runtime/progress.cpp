#include "runtime/progress.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <utility>

#include "platform/system.hpp"
#include "runtime/internal.hpp"

namespace pumice {
namespace {

constexpr std::chrono::milliseconds patience(500);

std::atomic<bool> wanted = false;
thread_local int open_counts = 0;
thread_local const Options* loading = nullptr;

}  // namespace

void internal::show_progress() { wanted = true; }

runtime::LoadWatch::LoadWatch(const Options& options) : outer_(std::exchange(loading, &options)) {}

runtime::LoadWatch::~LoadWatch() { loading = outer_; }

void runtime::report_progress(std::string_view stage, int64_t done, int64_t total) {
  if (loading == nullptr || !loading->on_progress || total == 0) return;
  const Options& options = *loading;
  // The callback may run another model, whose work is no part of this load.
  const Options nobody;
  const LoadWatch paused(nobody);
  if (!options.on_progress(stage, done, total)) throw CancelledError("the load was cancelled");
}

runtime::Progress::Progress(std::string_view doing, size_t total)
    : doing_(doing), total_(total), is_nested_(open_counts > 0) {
  if (!is_nested_) report_progress(doing_, 0, int64_t(total_));
  ++open_counts;
}

void runtime::Progress::step() {
  std::unique_lock lock(mutex_);
  // Tuning finds more to do as it goes.
  total_ = std::max(total_, ++done_);
  if (is_nested_) return;
  show();
  if (std::this_thread::get_id() != owner_) return;
  reported_ = done_;
  const size_t total = total_;
  lock.unlock();
  report_progress(doing_, int64_t(reported_), int64_t(total));
}

void runtime::Progress::finish() {
  if (!is_nested_ && reported_ < total_) report_progress(doing_, int64_t(total_), int64_t(total_));
}

void runtime::Progress::show() {
  if (!wanted || Clock::now() - start_ < patience || !platform::is_terminal(stderr)) return;
  width_ = std::fprintf(stderr, "\rpumice: %.*s %zu/%zu", int(doing_.size()), doing_.data(), done_,
                        total_);
}

runtime::Progress::~Progress() {
  --open_counts;
  if (width_ > 0) std::fprintf(stderr, "\r%*s\r", width_, "");
}

}  // namespace pumice
