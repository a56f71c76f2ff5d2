#pragma once

#include "ir/graph/program.hpp"

namespace pumice::shader {

/// False if the term's formula and the types of its tensors keep each finite value within fp16's
/// range, so that rounding it needs no check.
bool may_overflow_half(const Term& term, const std::vector<TensorPlan>& tensors);

}  // namespace pumice::shader
