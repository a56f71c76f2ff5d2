#include "runtime/memory/host_copy.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

namespace pumice::runtime {
namespace {

// Copying this much takes several times as long as starting a thread.
constexpr size_t least_bytes_per_thread = 2 << 20;
// So many fill the memory's bandwidth.
constexpr size_t most_copying_threads = 8;

}  // namespace

void copy_on_host(void* to, const void* from, size_t bytes) {
  static const size_t cores =
      std::clamp<size_t>(std::thread::hardware_concurrency(), 1, most_copying_threads);
  const size_t parts = std::clamp<size_t>(bytes / least_bytes_per_thread, 1, cores);
  const auto copy_part = [&](size_t part) {
    const size_t start = bytes / parts * part;
    const size_t end = part + 1 == parts ? bytes : start + bytes / parts;
    std::memcpy(static_cast<std::byte*>(to) + start, static_cast<const std::byte*>(from) + start,
                end - start);
  };
  std::vector<std::future<void>> others;
  for (size_t part = 1; part < parts; ++part) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, copy_part, part));
  }
  if (bytes > 0) copy_part(0);
  for (auto& other : others) other.get();
}

}  // namespace pumice::runtime
