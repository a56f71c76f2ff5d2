#pragma once

#include <cstdint>

namespace pumice {

/// Mixes `value` into a structural hash. Expressions are compared by hash alone, so every input bit
/// must reach every output bit: this is the SplitMix64 finaliser, applied twice.
constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  auto scramble = [](uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  };
  return scramble(seed * 3 + scramble(value));
}

}  // namespace pumice
