#pragma once

#include <cstdint>
#include <optional>

#include "pumice/dtype.hpp"

namespace pumice {

/// False for complex types.
bool is_float(DType dtype);
/// False for bool.
bool is_integer(DType dtype);

/// Only ports and files have these. In the graph, a complex tensor is pairs of its parts.
bool is_complex(DType dtype);
/// The type of a complex number's parts. Any other type is its own.
DType part_type(DType dtype);
/// The complex type with parts of float32 or float64.
DType complex_type(DType part);

/// The type that shaders compute in: float32, int64, int32 or boolean.
DType compute_type(DType dtype);

std::optional<DType> dtype_named(std::string_view name);

/// IEEE half precision, rounding to nearest even.
uint16_t float_to_half(float value);
float half_to_float(uint16_t bits);
uint16_t float_to_bfloat(float value);
float bfloat_to_float(uint16_t bits);

constexpr double half_max = 65504;

}  // namespace pumice
