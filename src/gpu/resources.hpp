#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "gpu/context.hpp"
#include "pumice/error.hpp"

namespace pumice::gpu {

enum class Memory {
  /// Only the device touches it.
  device,
  /// The host writes it in sequence and never reads it. It is on the device where that is possible.
  upload,
  /// Host memory, cached where that is possible.
  host,
};

/// Copies share the buffer.
class Buffer {
 public:
  Buffer() = default;
  /// Only one that is for `any_queue` may be used outside `Queue::compute`.
  Buffer(const std::shared_ptr<Context>& context, int64_t bytes, Memory memory,
         bool any_queue = false);

  explicit operator bool() const { return impl_ != nullptr; }
  int64_t size() const { return size_; }
  /// No other buffer ever has it.
  uint64_t id() const { return id_; }
  /// It is a range of a buffer of the application's.
  bool is_foreign() const;
  bool overlaps(const Buffer& other) const;

  // These are not for Memory::device.
  std::byte* mapped() const { return mapped_; }
  /// After the host writes.
  void flush() const;
  /// Before the host reads.
  void invalidate() const;

  struct Impl;
  Buffer(Handle<Impl> impl, int64_t bytes);
  const Impl& impl() const { return *impl_; }

 private:
  Handle<Impl> impl_;
  int64_t size_ = 0;
  uint64_t id_ = 0;
  std::byte* mapped_ = nullptr;
};

/// A range of a host buffer, seen as texels of one unsigned word. Binding it takes none of the
/// storage buffers, of which a device may have as few as four.
class TexelView {
 public:
  /// What every device accepts of an offset.
  static constexpr int64_t alignment = 256;

  TexelView() = default;
  TexelView(const std::shared_ptr<Context>& context, const Buffer& buffer, int64_t offset,
            int64_t bytes);

  struct Impl;
  const Impl& impl() const { return *impl_; }

 private:
  Handle<Impl> impl_;
};

/// A 2D image of unsigned words, for storage and for fetching. `Commands::initialize` must see it
/// before its first use. Or else it is an image of the application's. Copies share the image.
class Image {
 public:
  Image() = default;
  /// `texel_bytes` is 4, 8 or 16.
  Image(const std::shared_ptr<Context>& context, int texel_bytes, int64_t width, int64_t height);

  /// No other image, and no buffer, ever has it.
  uint64_t id() const;
  /// Its VkFormat.
  int format() const;
  bool overlaps(const Image& other) const;

  struct Impl;
  explicit Image(Handle<Impl> impl) : impl_(std::move(impl)) {}
  const Impl& impl() const { return *impl_; }

 private:
  Handle<Impl> impl_;
};

/// A semaphore to wait for or to signal.
struct Signal {
  /// The VkSemaphore.
  uint64_t semaphore = 0;
  /// Zero for a binary one.
  uint64_t value = 0;
};

/// A binary semaphore, which orders the work of two queues.
class Semaphore {
 public:
  explicit Semaphore(const std::shared_ptr<Context>& context);

  Signal signal() const;

 private:
  struct Impl;
  Handle<Impl> impl_;
};

enum class DescriptorType {
  storage_buffer,
  uniform_buffer,
  sampled_image,
  storage_image,
  storage_texel_buffer
};

/// The driver could not build a shader, though it may build a simpler one.
class PipelineError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

struct PipelineSpec {
  std::span<const uint32_t> spirv;
  /// By binding number, in set 0.
  std::vector<DescriptorType> bindings;
  int push_constant_bytes = 0;
  /// Above 1, the workgroups are made of full subgroups of this size.
  int subgroup_size = 1;
};

/// What the driver tells of a compiled shader. Many tell nothing.
struct PipelineStatistics {
  /// In the driver's own unit.
  std::optional<int64_t> registers;
  /// Values that found no register and go through memory.
  std::optional<int64_t> spills;
  /// Every count, by the driver's name for it.
  std::map<std::string, int64_t> all;
};

class Pipeline {
 public:
  /// `cache` is what the driver left in it for this spec before, or empty. It is updated.
  Pipeline(const std::shared_ptr<Context>& context, const PipelineSpec& spec,
           std::vector<std::byte>& cache);

  const PipelineStatistics& statistics() const;

  struct Impl;
  const Impl& impl() const { return *impl_; }

 private:
  Handle<Impl> impl_;
};

}  // namespace pumice::gpu
