#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace pumice {

/// Read-only bytes that keep their owner alive, be it a mapped file or a vector.
/// They may have any alignment.
struct Bytes {
  std::span<const std::byte> span;
  std::shared_ptr<const void> owner;
};

}  // namespace pumice
