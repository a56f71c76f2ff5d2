#include "c/handles.hpp"

#include "runtime/internal.hpp"

namespace pumice::c {
namespace {

static_assert(int(DType::float32) == PUMICE_FLOAT32 && int(DType::complex128) == PUMICE_COMPLEX128);

thread_local std::string last_error;

pumice_status failure(pumice_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    // Short enough to need no allocation.
    last_error = "out of memory";
  }
  return status;
}

pumice_model::Shapes shapes_of(const std::vector<TensorInfo>& ports) {
  pumice_model::Shapes shapes;
  for (const TensorInfo& port : ports) {
    std::vector<int64_t>& shape = shapes.emplace_back();
    for (const Extent& size : port.shape) shape.push_back(size.symbol.empty() ? size.min : -1);
  }
  return shapes;
}

}  // namespace

pumice_status report_exception() noexcept {
  try {
    throw;
  } catch (const FormatError& error) {
    return failure(PUMICE_FORMAT_ERROR, error.what());
  } catch (const UnsupportedError& error) {
    return failure(PUMICE_UNSUPPORTED_ERROR, error.what());
  } catch (const InputError& error) {
    return failure(PUMICE_INPUT_ERROR, error.what());
  } catch (const DeviceError& error) {
    return failure(PUMICE_DEVICE_ERROR, error.what());
  } catch (const CancelledError& error) {
    return failure(PUMICE_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return failure(PUMICE_OTHER_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return failure(PUMICE_OTHER_ERROR, error.what());
  }
}

pumice_device_info info_for(const Device& device) {
  // Those names are literals, so they end in a zero byte.
  return {device.index,
          device.name.c_str(),
          name_of(device.kind).data(),
          device.driver.c_str(),
          device.vulkan_version.c_str(),
          device.memory_bytes,
          name_of(device.tier).data()};
}

std::vector<Tensor> tensors_from(const char* role, pumice_tensor* const* tensors, size_t count) {
  if (count > 0 && tensors == nullptr) fail<InputError>("argument '{}s' is NULL", role);
  std::vector<Tensor> list;
  for (size_t i = 0; i < count; ++i) {
    if (tensors[i] == nullptr) fail<InputError>("{} {} is NULL", role, i);
    list.push_back(tensors[i]->value);
  }
  return list;
}

DType dtype_from(pumice_dtype dtype) {
  if (unsigned(dtype) > PUMICE_COMPLEX128) fail<InputError>("{} is no pumice_dtype", int(dtype));
  return DType(dtype);
}

std::vector<int64_t> shape_from(size_t rank, const int64_t* shape) {
  return array_from("shape", shape, rank);
}

pumice_model handle_for(const Model& model) {
  const std::vector<TensorInfo> buffers = internal::state_infos(model);
  return {model, shapes_of(model.inputs()), shapes_of(model.outputs()), buffers,
          shapes_of(buffers)};
}

std::filesystem::path path_from(const char* path) {
  const std::string_view text = given(path, "path");
  return std::u8string(text.begin(), text.end());
}

std::span<const std::byte> contents_from(const void* contents, size_t bytes) {
  return {static_cast<const std::byte*>(given(contents, "contents")), bytes};
}

Options options_from(const pumice_options* options) {
  return options != nullptr ? options->value : Options();
}

}  // namespace pumice::c

const char* pumice_last_error() { return pumice::c::last_error.c_str(); }
