#include "platform/fork.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>

#if !defined(_WIN32)
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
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

#if defined(__GLIBC__)

namespace {

void leave_if_forked(int status, void* /*argument*/) {
  if (!forked_since_first_asked()) return;
  std::fflush(nullptr);
  _exit(status);
}

// Unlike a handler from atexit, one from on_exit stays registered when its library is unloaded.
void keep_this_library_loaded() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&leave_if_forked), &library) == 0) return;
  dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace

void skip_exit_handlers_in_forks() {
  forked_since_first_asked();
  keep_this_library_loaded();
  // Handlers run in reverse, and only this kind is told the status.
  on_exit(&leave_if_forked, nullptr);
}

#else

void skip_exit_handlers_in_forks() {}

#endif

}  // namespace pumice::platform
