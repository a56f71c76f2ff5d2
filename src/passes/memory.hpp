#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace pumice::passes {

/// A need for memory from one level of a schedule to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

/// The most bytes that are live at one level.
int64_t live_peak(std::span<const Lifetime> lifetimes);

struct Placement {
  struct Slot {
    int block = 0;
    int64_t offset = 0;
  };
  /// One per lifetime.
  std::vector<Slot> slots;
  /// The bytes of each block.
  std::vector<int64_t> blocks;
};

/// Packs lifetimes into as little memory as it can find, so that those that share a level share
/// no byte. No lifetime may be larger than `block_limit`, and no block will be.
Placement place(std::span<const Lifetime> lifetimes, int64_t alignment, int64_t block_limit);

/// For memory that cannot be subdivided, such as images: numbers objects from 0 and gives each
/// lifetime one, so that those that share a level share no object.
std::vector<int> share_objects(std::span<const Lifetime> lifetimes);

}  // namespace pumice::passes
