#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace pumice::runtime {

/// Host memory for results. The system zeroes fresh memory page by page as it is first written,
/// which takes several times as long as a download, so a few large blocks are kept for the next.
class HostPool : public std::enable_shared_from_this<HostPool> {
 public:
  HostPool();

  /// Null if there is no memory. The block comes back with its last owner, if the pool still lives.
  std::shared_ptr<void> acquire(size_t bytes);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

  Block take_idle(size_t bytes);
  void release(Block block) noexcept;

  std::mutex mutex_;
  /// The oldest first.
  std::vector<Block> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace pumice::runtime
