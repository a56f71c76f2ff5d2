#pragma once

#include "pumice/tensor.hpp"

// Elements on the host, whatever their type and alignment.
namespace pumice::runtime {

/// For integer types and bool.
int64_t read_integer(const void* data, DType dtype, int64_t index);
/// Wraps a value that does not fit.
void write_integer(void* data, DType dtype, int64_t index, int64_t value);

double read_float(const void* data, DType dtype, int64_t index);
void write_float(void* data, DType dtype, int64_t index, double value);

/// A host copy in another float type, or in another integer type if no value changes.
/// Anything else is an InputError about the input `name`.
Tensor convert(const Tensor& tensor, DType dtype, std::string_view name);

}  // namespace pumice::runtime
