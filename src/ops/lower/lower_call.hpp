#pragma once

#include "ops/lower/scope.hpp"
#include "ops/lower/table.hpp"

namespace pumice::ops {

/// Lowers one call, and binds its outputs as its form says. Errors name the call and its shapes.
void lower_call(Scope& scope, const aten::Node& node, const Table::Match& match);

}  // namespace pumice::ops
