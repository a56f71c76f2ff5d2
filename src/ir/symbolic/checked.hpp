#pragma once

#include <cstdint>
#include <optional>

// Arithmetic that says when it overflows. MSVC has no built-in functions for it.
namespace pumice {

constexpr std::optional<int64_t> exact_sum(int64_t a, int64_t b) {
  if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) return std::nullopt;
  return a + b;
}

constexpr std::optional<int64_t> exact_product(int64_t a, int64_t b) {
  const auto magnitude = [](int64_t x) { return x < 0 ? 0 - uint64_t(x) : uint64_t(x); };
  const uint64_t x = magnitude(a), y = magnitude(b);
  const uint64_t most = uint64_t{INT64_MAX} + ((a < 0) != (b < 0) ? 1 : 0);
  // Nearly all factors are small, and are spared the division.
  if (((x | y) >> 31) != 0 && y != 0 && x > most / y) return std::nullopt;
  return a * b;
}

}  // namespace pumice
