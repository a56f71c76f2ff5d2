#pragma once

#include <span>

#include "ir/graph/aten.hpp"

namespace pumice::formats {

/// Renames weights so that two have one name just if they are one tensor: they lie in the same
/// place of the file, or the module gave them one name and their contents agree. Methods share
/// weights and state by these names.
void unify_weight_names(std::span<aten::Method> methods);

}  // namespace pumice::formats
