#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace pumice::runtime {

constexpr int64_t align_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// The bytes that a buffer binding covers for a tensor of so many bytes.
constexpr int64_t bound_size(int64_t bytes) { return align_up(std::max<int64_t>(bytes, 1), 32); }

/// Rounds up to four significant bits, which adds at most an eighth. A size that keeps rising, as a
/// sequence's does, then needs new memory only eight times per doubling.
constexpr int64_t with_headroom(int64_t size) {
  if (size <= 16 || size > int64_t{1} << 60) return size;
  return align_up(size, int64_t(std::bit_floor(uint64_t(size)) / 8));
}

}  // namespace pumice::runtime
