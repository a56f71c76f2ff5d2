#include "runtime/memory/host_copy.hpp"

#include <algorithm>
#include <cstring>

#include "platform/threads.hpp"

namespace pumice::runtime {

void copy_on_host(void* to, const void* from, size_t bytes) {
  constexpr size_t part_bytes = 1 << 20;
  const size_t parts = (bytes + part_bytes - 1) / part_bytes;
  platform::in_threads(parts, platform::threads_for(bytes), [&](size_t part) {
    const size_t start = part * part_bytes;
    std::memcpy(static_cast<std::byte*>(to) + start, static_cast<const std::byte*>(from) + start,
                std::min(part_bytes, bytes - start));
  });
}

}  // namespace pumice::runtime
