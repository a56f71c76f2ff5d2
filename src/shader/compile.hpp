#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/options.hpp"

namespace pumice::shader {

using Spirv = std::vector<uint32_t>;

/// Compiles a compute shader, unoptimised: for Vulkan 1.1, or from `Tier::matrix` on for 1.3.
/// Throws Error with the compiler's message, which names the file and line. Thread-safe.
Spirv compile(std::string_view source, Tier tier);

/// Changes when `compile` may give another result.
std::string compiler_version();

/// What one workgroup of a shader takes.
struct Footprint {
  int64_t invocations = 0;
  int64_t shared_bytes = 0;
};

Footprint footprint(std::span<const uint32_t> spirv);

}  // namespace pumice::shader
