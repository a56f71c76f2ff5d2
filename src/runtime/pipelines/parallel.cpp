#include "runtime/pipelines/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "runtime/progress.hpp"

namespace pumice::runtime {

void in_parallel(std::string_view doing, size_t count, const std::function<void(size_t)>& work) {
  Progress progress(doing, count);
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        work(i);
        progress.step();
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  // These wait for their threads when they are destroyed.
  std::vector<std::future<void>> others;
  // Each compile holds some 15 MB, and more threads would gain little.
  const size_t threads = std::min<size_t>({count, std::thread::hardware_concurrency(), 6});
  while (others.size() + 1 < threads) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, drain));
  }
  drain();
  for (auto& other : others) other.get();
  progress.finish();
}

}  // namespace pumice::runtime
