#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "gpu/resources.hpp"

namespace pumice::runtime {

/// Device buffers for resident tensors. Handing out the same few buffers again and again is what
/// lets a steady loop replay its recordings. Thread-safe.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  /// It keeps no more idle buffers than these limits allow.
  Pool(std::shared_ptr<gpu::Context> context, size_t idle_buffers, int64_t idle_bytes);

  /// A buffer of at least `bytes`, which returns when released. A new one gets `roomy_bytes`.
  std::shared_ptr<const gpu::Buffer> acquire(int64_t bytes, int64_t roomy_bytes);

 private:
  gpu::Buffer take_idle(int64_t bytes);
  void release(gpu::Buffer buffer);

  std::shared_ptr<gpu::Context> context_;
  size_t max_buffers_;
  int64_t max_bytes_;
  std::mutex mutex_;
  /// In order of release.
  std::vector<gpu::Buffer> idle_;
  int64_t idle_bytes_ = 0;
};

}  // namespace pumice::runtime
