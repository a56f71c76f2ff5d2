#include "platform/threads.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace pumice::platform {

size_t threads_for(size_t bytes) {
  // Going through this much takes several times as long as starting a thread.
  constexpr size_t least_bytes_per_thread = 2 << 20;
  // So many fill the memory's bandwidth.
  constexpr size_t most_threads = 8;
  return std::clamp<size_t>(bytes / least_bytes_per_thread, 1, most_threads);
}

void in_threads(size_t count, size_t most_threads, const std::function<void(size_t)>& work) {
  static const size_t cores = std::thread::hardware_concurrency();
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) work(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  // These wait for their threads when they are destroyed.
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min({count, cores, most_threads})) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, drain));
  }
  drain();
  for (auto& other : others) other.get();
}

}  // namespace pumice::platform
