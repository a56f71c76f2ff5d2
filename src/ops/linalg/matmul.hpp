#pragma once

#include "ops/lower/table.hpp"

namespace pumice::ops {

/// `Call::matmul`, with an epilogue that works on whole tensors. It must keep the shape.
Value matmul_with_epilogue(Call& call, const Shape& shape, DType dtype, const Shape& inner,
                           const InnerElement& lhs, const InnerElement& rhs,
                           const Epilogue& epilogue);

/// torch.matmul: batch dimensions broadcast, and either side may be a vector.
Value matmul(Call& call, const Value& a, const Value& b, const Epilogue& epilogue = {});
/// torch.nn.functional.linear
Value linear(Call& call, const Value& x, const Value& weight, const std::optional<Value>& bias);
/// torch.convolution, with the stride, padding, dilation and groups of the call's arguments.
Value convolve(Call& call, const Value& x, const Value& weight, const std::optional<Value>& bias,
               bool transposed);

/// Swaps the last two dimensions.
Value transposed(const Value& x);

}  // namespace pumice::ops
