#include "platform/fork.hpp"

#include <atomic>

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace pumice::platform {

bool forked_since_first_asked() {
  static std::atomic<bool> forked = false;
#if !defined(_WIN32)
  [[maybe_unused]] static const int watching =
      pthread_atfork(nullptr, nullptr, [] { forked = true; });
#endif
  return forked;
}

}  // namespace pumice::platform
