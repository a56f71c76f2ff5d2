#pragma once

#include "pumice/tensor.hpp"
#include "runtime/device/open_device.hpp"

namespace pumice {

/// The runtime's view of the inside of a Tensor.
struct TensorAccess {
  /// A host tensor with undefined elements.
  static Tensor allocate(DType dtype, std::vector<int64_t> shape);
  /// `buffer` covers the `bound_size` of the elements.
  static Tensor resident(DType dtype, std::vector<int64_t> shape,
                         std::shared_ptr<runtime::OpenDevice> device,
                         std::shared_ptr<const gpu::Buffer> buffer);
  /// The tensor itself if it is there already.
  static Tensor upload(const Tensor& tensor, const std::shared_ptr<runtime::OpenDevice>& device);
  /// Null unless the tensor is resident on this very device.
  static const gpu::Buffer* buffer_on(const Tensor& tensor, const runtime::OpenDevice& device);

  static bool is_borrowed(const Tensor& tensor);
  static bool overlap(const Tensor& a, const Tensor& b);
  /// Copies the elements into a tensor of the same dtype and shape that is not borrowed.
  static void overwrite(const Tensor& target, const Tensor& source);
};

}  // namespace pumice
