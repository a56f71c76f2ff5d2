#pragma once

#include "pumice/tensor.hpp"
#include "runtime/device/open_device.hpp"

namespace pumice {

/// The calls that were to write a resident tensor, by their numbers in the device's queue.
struct Writers {
  /// Throws InputError if this one has failed, which leaves the tensor's elements undefined.
  void require_success(uint64_t number) const;

  /// Zero once the caller has been told of its failure.
  std::atomic<uint64_t> last = 0;
  std::atomic<uint64_t> last_failed = UINT64_MAX;
};

/// The runtime's view of the inside of a Tensor.
struct TensorAccess {
  /// A host tensor with undefined elements.
  static Tensor allocate(DType dtype, std::vector<int64_t> shape);
  /// The same from the device's pool of host memory.
  static Tensor for_result(DType dtype, std::vector<int64_t> shape,
                           const runtime::OpenDevice& device);
  /// `buffer` covers the `bound_size` of the elements.
  static Tensor resident(DType dtype, std::vector<int64_t> shape,
                         std::shared_ptr<runtime::OpenDevice> device,
                         std::shared_ptr<const gpu::Buffer> buffer);
  /// An image of the application's, which is [1, height, width, 4] in float32.
  static Tensor image(std::shared_ptr<runtime::OpenDevice> device, gpu::Image image, int64_t width,
                      int64_t height);
  /// The number of bytes. Throws InputError for a negative or impossibly large size.
  static int64_t bytes_of(DType dtype, std::vector<int64_t> shape);
  /// The tensor itself if it is there already.
  static Tensor upload(const Tensor& tensor, const std::shared_ptr<runtime::OpenDevice>& device);
  /// Null unless the tensor is resident on this very device.
  static const gpu::Buffer* buffer_on(const Tensor& tensor, const runtime::OpenDevice& device);
  static bool is_on(const Tensor& tensor, const runtime::OpenDevice& device);
  /// Null unless the tensor is an image.
  static const gpu::Image* image_of(const Tensor& tensor);
  /// It is a buffer or an image of the application's.
  static bool is_foreign(const Tensor& tensor);
  /// Null for a tensor that others than Pumice may write: one on the host, or a foreign one.
  static Writers* writers(const Tensor& tensor);
  /// Throws InputError if the last call that was to write it has failed.
  static void require_written(const Tensor& tensor);

  static bool is_borrowed(const Tensor& tensor);
  static bool overlap(const Tensor& a, const Tensor& b);
  /// Copies the elements into a tensor of the same dtype and shape that is not borrowed.
  static void overwrite(const Tensor& target, const Tensor& source);
};

}  // namespace pumice
