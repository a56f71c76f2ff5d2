#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace pumice::shader {

/// 128 bits that guard against accidents, not against an attacker.
using Digest = std::array<uint64_t, 2>;

Digest digest(std::span<const std::byte> bytes, Digest seed = {1, 2});
Digest digest(std::string_view text);

}  // namespace pumice::shader
