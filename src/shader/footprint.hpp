#pragma once

#include <cstdint>
#include <span>

namespace pumice::shader {

/// What one workgroup of a shader takes.
struct Footprint {
  int64_t invocations = 0;
  int64_t shared_bytes = 0;
};

/// `spirv` must be valid.
Footprint footprint(std::span<const uint32_t> spirv);

}  // namespace pumice::shader
