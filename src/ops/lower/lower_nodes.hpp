#pragma once

#include "ops/lower/scope.hpp"

namespace pumice::ops {

/// Lowers the calls of a model or of a body that matter, once its inputs and weights are bound.
void lower_nodes(Scope& scope, const aten::Graph& source);

}  // namespace pumice::ops
