#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/options.hpp"

namespace pumice::shader {

using Spirv = std::vector<uint32_t>;

/// False in a build without glslang, where `compile` throws UnsupportedError.
bool has_compiler();

/// Compiles a compute shader, unoptimised: for Vulkan 1.1, or from `Tier::matrix` on for 1.3.
/// Throws Error with the compiler's message, which names the file and line. Thread-safe.
Spirv compile(std::string_view source, Tier tier);

/// Changes when `compile` may give another result.
std::string compiler_version();

}  // namespace pumice::shader
