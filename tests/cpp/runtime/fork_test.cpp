// How a fork of the process exits. Each case has a process of its own, as it changes that for good.

#include "platform/fork.hpp"

#include <gtest/gtest.h>

#if defined(__GLIBC__)

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace pumice::platform {
namespace {

[[noreturn]] void fork_and_exit() {
  // What stays in this stream's buffer shows only if exiting flushes it.
  static std::FILE* const stream = fdopen(STDERR_FILENO, "w");
  std::atexit([] { std::fputs("earlier ", stream); });
  skip_exit_handlers_in_forks();
  std::atexit([] { std::fputs("later ", stream); });
  if (fork() == 0) std::exit(7);
  int status = 0;
  wait(&status);
  std::fprintf(stream, "status %d ", WEXITSTATUS(status));
  std::exit(3);
}

TEST(ForkDeathTest, SkipsEarlierExitHandlersInTheForkAlone) {
  EXPECT_EXIT(fork_and_exit(), testing::ExitedWithCode(3), "^later status 7 later earlier $");
}

}  // namespace
}  // namespace pumice::platform

#endif
