#pragma once

#include "ops/lower/table.hpp"

// Quantised values are `(integer - zero) * scale`. Parameters broadcast against the tensor.
namespace pumice::ops {

Value quantize(const Value& x, const Value& scale, const Value& zero, Range range = {-128, 127},
               DType dtype = DType::int8);
/// The result is float32.
Value dequantize(const Value& x, const Value& scale, const Value& zero);

/// One parameter for each row of `x`, shaped to broadcast along its last dimension.
Value per_row(const Value& parameter, const Value& x);

}  // namespace pumice::ops
