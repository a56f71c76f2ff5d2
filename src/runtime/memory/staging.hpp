#pragma once

#include <optional>

#include "gpu/commands.hpp"
#include "ir/bytes.hpp"

// Copies outside a model's calls, through a staging buffer of bounded size.
namespace pumice::runtime {

/// Gathers uploads into few submissions.
class Uploader {
 public:
  /// `total_bytes` is about how much will be uploaded.
  Uploader(std::shared_ptr<gpu::Context> context, int64_t total_bytes);

  /// Fills the start of `to`, by the time that `finish` returns.
  void upload(const Bytes& from, const gpu::Buffer& to);
  /// What `finish` will run. The uploads so far come before anything recorded here.
  gpu::Commands& commands();
  void finish();

 private:
  std::shared_ptr<gpu::Context> context_;
  gpu::Buffer staging_;
  int64_t used_ = 0;
  std::optional<gpu::Commands> commands_;
};

/// Reads the start of `from`.
void download(const std::shared_ptr<gpu::Context>& context, const gpu::Buffer& from,
              std::span<std::byte> to);

}  // namespace pumice::runtime
