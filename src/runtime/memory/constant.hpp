#pragma once

#include <optional>

#include "gpu/commands.hpp"

namespace pumice::runtime {

/// A tensor that is fixed at load, in a buffer or a texture. Copies share the memory.
struct Constant {
  gpu::Buffer buffer;
  std::optional<gpu::Image> image;

  explicit operator bool() const { return buffer || image; }
  /// It points into this object.
  gpu::Descriptor location() const {
    if (image) return {.image = &*image};
    return buffer ? gpu::Descriptor{&buffer, 0, buffer.size()} : gpu::Descriptor{};
  }
};

}  // namespace pumice::runtime
