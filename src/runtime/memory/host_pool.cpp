#include "runtime/memory/host_pool.hpp"

#include <algorithm>
#include <cstdlib>

namespace pumice::runtime {
namespace {

// The C library reuses smaller blocks by itself.
constexpr size_t least_pooled_bytes = 1 << 20;
constexpr size_t most_idle_blocks = 4;
constexpr size_t most_idle_bytes = 256 << 20;

std::shared_ptr<void> fresh_block(size_t bytes) {
  void* const memory = std::malloc(std::max<size_t>(bytes, 1));
  return memory != nullptr ? std::shared_ptr<void>(memory, std::free) : nullptr;
}

}  // namespace

// Releasing happens in a destructor, where an allocation could not fail gracefully.
HostPool::HostPool() { idle_.reserve(most_idle_blocks + 1); }

std::shared_ptr<void> HostPool::acquire(size_t bytes) {
  if (bytes < least_pooled_bytes || bytes > most_idle_bytes) return fresh_block(bytes);
  Block block = take_idle(bytes);
  if (!block.memory) block = {fresh_block(bytes), bytes};
  void* const memory = block.memory.get();
  if (memory == nullptr) return nullptr;
  return {memory, [weak = weak_from_this(), block = std::move(block)](void*) mutable {
            if (const auto pool = weak.lock()) pool->release(std::move(block));
            block = {};
          }};
}

HostPool::Block HostPool::take_idle(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(idle_, bytes, &Block::bytes);
  if (found == idle_.end()) return {};
  Block block = std::move(*found);
  idle_.erase(found);
  idle_bytes_ -= bytes;
  return block;
}

void HostPool::release(Block block) noexcept {
  // In a fork, the thread that holds the lock may be gone.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  idle_bytes_ += block.bytes;
  idle_.push_back(std::move(block));
  while (idle_.size() > most_idle_blocks || idle_bytes_ > most_idle_bytes) {
    idle_bytes_ -= idle_.front().bytes;
    idle_.erase(idle_.begin());
  }
}

}  // namespace pumice::runtime
