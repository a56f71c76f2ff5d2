#include "runtime/warnings.hpp"

#include <cstdio>
#include <mutex>

#include "runtime/internal.hpp"

namespace pumice {
namespace {

struct Sink {
  std::mutex mutex;
  std::function<void(const std::string&)> function;
};

/// Never destroyed, as the function may hold on to an interpreter that is gone by then.
Sink& the_sink() {
  static auto* const sink = new Sink;
  return *sink;
}

}  // namespace

void internal::set_warning_sink(std::function<void(const std::string&)> sink) {
  const std::scoped_lock lock(the_sink().mutex);
  the_sink().function.swap(sink);
}

void runtime::warn(const std::string& message) {
  std::unique_lock lock(the_sink().mutex);
  const auto function = the_sink().function;
  lock.unlock();
  if (function) return function(message);
  std::fprintf(stderr, "pumice: warning: %s\n", message.c_str());
}

}  // namespace pumice
