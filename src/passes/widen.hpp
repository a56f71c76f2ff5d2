#pragma once

#include <span>

#include "ir/graph/program.hpp"

namespace pumice::passes {

/// What is widened along with a tensor that overflowed.
enum class Reach {
  /// The tensors that inherit its size, as a residual stream does, up to a norm or a layer.
  heirs,
  /// Every activation after it.
  rest,
};

/// Stores in fp32 what overflowed fp16 in a prepared graph, and stops its readers from rounding it.
/// Nodes keep their numbers, and constants their layouts unless one of them overflowed. Returns
/// whether anything changed.
bool widen(Graph& graph, std::span<const Overflow> overflows, Reach reach);

}  // namespace pumice::passes
