#include "shader/digest.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace pumice::shader {
namespace {

uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace

Digest digest(std::span<const std::byte> bytes, Digest seed) {
  Digest state = seed;
  const auto absorb = [&](uint64_t word) {
    state[0] = mix(state[0] ^ word) + std::rotl(state[1], 23);
    state[1] = mix(state[1] + word) ^ state[0];
  };
  for (size_t at = 0; at < bytes.size(); at += 8) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min<size_t>(8, bytes.size() - at));
    absorb(word);
  }
  absorb(bytes.size());
  return state;
}

Digest digest(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

}  // namespace pumice::shader
