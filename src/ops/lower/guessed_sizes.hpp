#pragma once

#include "ir/graph/aten.hpp"

namespace pumice::ops {

/// Some files do not say which sizes of an input are dynamic, so their reader gives each size a
/// symbol of its own. This makes constants of those that the operators allow only one value for,
/// and gives one symbol to those that they require to be equal.
aten::Graph infer_dynamic_sizes(aten::Graph graph);

}  // namespace pumice::ops
