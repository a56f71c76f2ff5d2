#include "runtime/memory/staging.hpp"

#include "platform/file.hpp"
#include "runtime/memory/host_copy.hpp"
#include "runtime/memory/sizes.hpp"

namespace pumice::runtime {
namespace {

gpu::Buffer staging_for(const std::shared_ptr<gpu::Context>& context, int64_t total_bytes) {
  return {context, std::min<int64_t>(bound_size(total_bytes), 16 << 20), gpu::Memory::host};
}

}  // namespace

Uploader::Uploader(std::shared_ptr<gpu::Context> context, int64_t total_bytes)
    : context_(std::move(context)), staging_(staging_for(context_, total_bytes)) {}

void Uploader::upload(const Bytes& from, const gpu::Buffer& to) {
  for (int64_t done = 0; done < std::ssize(from.span);) {
    if (used_ == staging_.size()) finish();
    const int64_t bytes = std::min(std::ssize(from.span) - done, staging_.size() - used_);
    const auto part = from.span.subspan(done, bytes);
    copy_on_host(staging_.mapped() + used_, part.data(), part.size());
    platform::release_pages({part, from.owner});
    commands().copy(staging_, used_, to, done, bytes);
    used_ += bound_size(bytes);
    done += bytes;
  }
}

gpu::Commands& Uploader::commands() { return commands_ ? *commands_ : commands_.emplace(context_); }

void Uploader::finish() {
  if (!commands_) return;
  staging_.flush();
  commands_->run();
  commands_.reset();
  used_ = 0;
}

void download(const std::shared_ptr<gpu::Context>& context, const gpu::Buffer& from,
              std::span<std::byte> to) {
  const gpu::Buffer staging = staging_for(context, std::ssize(to));
  for (int64_t done = 0; done < std::ssize(to); done += staging.size()) {
    const int64_t bytes = std::min(std::ssize(to) - done, staging.size());
    gpu::Commands commands(context);
    commands.copy(from, done, staging, 0, bytes);
    commands.run();
    staging.invalidate();
    copy_on_host(&to[done], staging.mapped(), bytes);
  }
}

}  // namespace pumice::runtime
