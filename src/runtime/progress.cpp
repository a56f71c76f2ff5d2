#include "runtime/progress.hpp"

#include <atomic>
#include <cstdio>

#include "platform/system.hpp"
#include "runtime/internal.hpp"

namespace pumice {
namespace {

constexpr std::chrono::milliseconds patience(500);

std::atomic<bool> wanted = false;

}  // namespace

void internal::show_progress() { wanted = true; }

void runtime::Progress::step() {
  const std::scoped_lock lock(mutex_);
  ++done_;
  if (!wanted || Clock::now() - start_ < patience || !platform::stderr_is_terminal()) return;
  width_ = std::fprintf(stderr, "\rpumice: %.*s %zu/%zu", int(doing_.size()), doing_.data(), done_,
                        total_);
}

runtime::Progress::~Progress() {
  if (width_ > 0) std::fprintf(stderr, "\r%*s\r", width_, "");
}

}  // namespace pumice
