#include "runtime/memory/pool.hpp"

namespace pumice::runtime {

Pool::Pool(std::shared_ptr<gpu::Context> context, size_t idle_buffers, int64_t idle_bytes)
    : context_(std::move(context)), max_buffers_(idle_buffers), max_bytes_(idle_bytes) {
  // Releasing happens in a destructor, where an allocation could not fail gracefully.
  idle_.reserve(max_buffers_ + 1);
}

std::shared_ptr<const gpu::Buffer> Pool::acquire(int64_t bytes, int64_t roomy_bytes) {
  gpu::Buffer buffer = take_idle(bytes);
  if (!buffer) buffer = gpu::Buffer(context_, roomy_bytes, gpu::Memory::device);
  return {new gpu::Buffer(std::move(buffer)), [weak = weak_from_this()](gpu::Buffer* lent) {
            const std::unique_ptr<gpu::Buffer> owned(lent);
            if (const auto pool = weak.lock()) pool->release(std::move(*owned));
          }};
}

// Takes the oldest buffer that fits, whatever the order of release, so that a loop keeps getting
// the same buffers and can replay its recording.
gpu::Buffer Pool::take_idle(int64_t bytes) {
  const int64_t wasteful = 4 * bytes + (128 << 10);
  const std::scoped_lock lock(mutex_);
  auto best = idle_.end();
  for (auto it = idle_.begin(); it != idle_.end(); ++it) {
    if (it->size() < bytes || it->size() > wasteful) continue;
    if (best == idle_.end() || it->id() < best->id()) best = it;
  }
  if (best == idle_.end()) return {};
  gpu::Buffer buffer = *best;
  idle_.erase(best);
  idle_bytes_ -= buffer.size();
  return buffer;
}

void Pool::release(gpu::Buffer buffer) {
  if (buffer.size() > max_bytes_) return;
  const std::scoped_lock lock(mutex_);
  idle_bytes_ += buffer.size();
  idle_.push_back(std::move(buffer));
  while (idle_.size() > max_buffers_ || idle_bytes_ > max_bytes_) {
    idle_bytes_ -= idle_.front().size();
    idle_.erase(idle_.begin());
  }
}

}  // namespace pumice::runtime
