#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <vector>

namespace pumice::kernels {

/// How many tiles cover `extent`.
inline double tiles(int64_t extent, int tile) {
  return static_cast<double>((extent + tile - 1) / tile);
}

/// The numbers in an environment variable, by which a benchmark tries tilings.
inline std::optional<std::vector<int>> forced(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == 0) return std::nullopt;
  std::vector<int> numbers;
  std::istringstream stream(text);
  for (int number = 0; stream >> number;) numbers.push_back(number);
  return numbers;
}

}  // namespace pumice::kernels
