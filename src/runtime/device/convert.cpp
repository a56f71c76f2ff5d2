#include "runtime/device/convert.hpp"

#include <cstring>

#include "ir/dtype.hpp"
#include "ir/fail.hpp"
#include "runtime/device/tensor.hpp"

namespace pumice::runtime {
namespace {

template <class T>
T get(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void put(void* data, int64_t index, T value) {
  std::memcpy(static_cast<std::byte*>(data) + index * sizeof(T), &value, sizeof(T));
}

}  // namespace

int64_t read_integer(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::int64:
      return get<int64_t>(data, index);
    case DType::int32:
      return get<int32_t>(data, index);
    case DType::int16:
      return get<int16_t>(data, index);
    case DType::int8:
      return get<int8_t>(data, index);
    default:
      return get<uint8_t>(data, index);
  }
}

void write_integer(void* data, DType dtype, int64_t index, int64_t value) {
  switch (dtype) {
    case DType::int64:
      return put(data, index, value);
    case DType::int32:
      return put(data, index, uint32_t(value));
    case DType::int16:
      return put(data, index, uint16_t(value));
    default:
      return put(data, index, uint8_t(value));
  }
}

double read_float(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::float64:
      return get<double>(data, index);
    case DType::float16:
      return half_to_float(get<uint16_t>(data, index));
    case DType::bfloat16:
      return bfloat_to_float(get<uint16_t>(data, index));
    default:
      return get<float>(data, index);
  }
}

void write_float(void* data, DType dtype, int64_t index, double value) {
  switch (dtype) {
    case DType::float64:
      return put(data, index, value);
    case DType::float16:
      return put(data, index, float_to_half(float(value)));
    case DType::bfloat16:
      return put(data, index, float_to_bfloat(float(value)));
    default:
      return put(data, index, float(value));
  }
}

Tensor convert(const Tensor& tensor, DType dtype, std::string_view name) {
  const DType given = tensor.dtype();
  const bool complex = is_complex(given) && is_complex(dtype);
  const bool floats = complex || (is_float(given) && is_float(dtype));
  if (!floats && !(is_integer(given) && is_integer(dtype))) {
    fail<InputError>("input '{}': dtype {}, but the model takes {}", name, name_of(given),
                     name_of(dtype));
  }
  const Tensor source = tensor.to_host();
  Tensor result = TensorAccess::allocate(dtype, tensor.shape());
  const void* from = source.data();
  void* to = result.mutable_data();
  const int64_t count = tensor.elements();
  if (floats) {
    for (int64_t i = 0; i < (complex ? 2 * count : count); ++i) {
      write_float(to, part_type(dtype), i, read_float(from, part_type(given), i));
    }
    return result;
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t value = read_integer(from, given, i);
    write_integer(to, dtype, i, value);
    if (read_integer(to, dtype, i) != value) {
      fail<InputError>("input '{}': the {} value {} does not fit the {} that the model takes", name,
                       name_of(given), value, name_of(dtype));
    }
  }
  return result;
}

}  // namespace pumice::runtime
