#include "platform/interrupt.hpp"

#include <atomic>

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

void throw_interrupted() { throw Error("interrupted"); }

Uninterrupted::Uninterrupted(bool active) : before_(must_finish) { must_finish |= active; }

Uninterrupted::~Uninterrupted() { must_finish = before_; }

}  // namespace pumice::platform
