#pragma once

#include "ir/fail.hpp"
#include "pumice/pumice.h"
#include "pumice/pumice.hpp"

// The handles of the C API, and what its functions share.

struct pumice_options {
  pumice::Options value;
};

struct pumice_tensor {
  pumice::Tensor value;
};

struct pumice_model {
  /// Those of the inputs or the outputs, as `pumice_info` has them.
  using Shapes = std::vector<std::vector<int64_t>>;

  pumice::Model value;
  Shapes input_shapes;
  Shapes output_shapes;
  std::vector<pumice::TensorInfo> buffers;
  Shapes buffer_shapes;
};

struct pumice_call {
  pumice::Call value;
};

struct pumice_methods {
  std::map<std::string, pumice::Model> value;
};

namespace pumice::c {

/// The status for the exception being handled, whose text becomes this thread's last error.
pumice_status report_exception() noexcept;

/// No exception may reach a caller in another language.
template <class Work>
pumice_status attempt(const Work& work) noexcept {
  try {
    work();
    return PUMICE_OK;
  } catch (const std::exception&) {
    return report_exception();
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) fail<InputError>("argument '{}' is NULL", name);
  return pointer;
}

/// An array may be NULL if it is empty.
template <class T>
std::vector<T> array_from(const char* name, const T* items, size_t count) {
  if (count == 0) return {};
  return {given(items, name), items + count};
}

/// Puts a new handle for what `make` returns in `*place`, or NULL.
template <class Handle, class Make>
pumice_status create(Handle** place, const char* name, const Make& make) noexcept {
  return attempt([&] {
    *given(place, name) = nullptr;
    *place = new Handle{make()};
  });
}

pumice_model handle_for(const Model& model);
/// It points into the device.
pumice_device_info info_for(const Device& device);

/// `role` is "input" or "output".
std::vector<Tensor> tensors_from(const char* role, pumice_tensor* const* tensors, size_t count);
DType dtype_from(pumice_dtype dtype);
std::vector<int64_t> shape_from(size_t rank, const int64_t* shape);
std::filesystem::path path_from(const char* path);
std::span<const std::byte> contents_from(const void* contents, size_t bytes);
/// The defaults for NULL.
Options options_from(const pumice_options* options);

}  // namespace pumice::c
