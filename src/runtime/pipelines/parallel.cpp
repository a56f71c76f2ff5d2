#include "runtime/pipelines/parallel.hpp"

#include "platform/threads.hpp"
#include "runtime/progress.hpp"

namespace pumice::runtime {

void in_parallel(std::string_view doing, size_t count, const std::function<void(size_t)>& work) {
  // Each compile holds some 15 MB, and more threads would gain little.
  constexpr size_t most_threads = 6;
  Progress progress(doing, count);
  platform::in_threads(count, most_threads, [&](size_t i) {
    work(i);
    progress.step();
  });
  progress.finish();
}

}  // namespace pumice::runtime
