#pragma once

#include <cstddef>
#include <string_view>

#include "pumice/api.hpp"

namespace pumice {

/// A complex element is its real part and then its imaginary one, as in `std::complex`.
enum class DType {
  float32,
  float16,
  bfloat16,
  float64,
  int64,
  int32,
  int16,
  int8,
  uint8,
  boolean,
  complex64,
  complex128
};

/// Bytes per element.
PUMICE_API std::size_t size_of(DType dtype);

/// PyTorch's name for the type, such as "float32" or "bool".
PUMICE_API std::string_view name_of(DType dtype);

}  // namespace pumice
