#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "pumice/api.hpp"
#include "pumice/device.hpp"
#include "pumice/dtype.hpp"

namespace pumice {

/// A dense row-major array, in host memory or *resident* on a device.
/// Copies are cheap and share the elements.
class PUMICE_API Tensor {
 public:
  /// Zeros in host memory. Throws InputError for a negative or impossibly large size.
  Tensor(DType dtype, std::vector<int64_t> shape);

  /// Refers to host memory without copying it. The memory must outlive the tensor and its copies,
  /// which keep `owner` alive to that end. It may have any alignment, and is never written.
  static Tensor borrow(DType dtype, std::vector<int64_t> shape, const void* data,
                       std::shared_ptr<const void> owner = nullptr);
  /// The same for memory that may be written, as an output of `Model::submit` is.
  static Tensor wrap(DType dtype, std::vector<int64_t> shape, void* data,
                     std::shared_ptr<const void> owner = nullptr);

  DType dtype() const;
  const std::vector<int64_t>& shape() const;
  int64_t elements() const;
  std::size_t bytes() const;

  bool resident() const;
  /// Where a resident tensor lies.
  std::optional<Device> device() const;

  /// The elements of a host tensor. Throws InputError for a resident one.
  const void* data() const;
  /// The same for writing. Throws InputError for borrowed memory too.
  void* mutable_data();

  /// A resident copy, or this tensor if it is on that device already.
  Tensor to(const Device& device) const;
  /// A host copy, or this tensor if it is on the host already. It waits for the calls in flight
  /// that write to a resident tensor.
  Tensor to_host() const;

 private:
  struct Impl;
  friend struct TensorAccess;
  explicit Tensor(std::shared_ptr<const Impl> impl);
  std::shared_ptr<const Impl> impl_;
};

}  // namespace pumice
