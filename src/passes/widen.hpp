#pragma once

#include <span>

#include "ir/graph/program.hpp"

namespace pumice::passes {

/// What is widened along with a tensor that overflowed.
enum class Reach {
  /// The tensors whose values are likely to be as large because of it, as along a residual stream.
  /// A norm or a matmul ends the chain.
  affected,
  /// Every activation after it.
  all_later,
};

/// Stores in fp32 what overflowed fp16 in a prepared graph, and stops its readers from rounding it.
/// Nodes keep their numbers, and constants their layouts unless one of them overflowed. Returns
/// whether anything changed.
bool widen(Graph& graph, std::span<const Overflow> overflows, Reach reach);

}  // namespace pumice::passes
