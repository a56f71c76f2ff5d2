#pragma once

#include <vector>

#include "ir/graph/aten.hpp"

namespace pumice::ops {

/// The values that a call, or one argument, refers to.
std::vector<aten::ValueId> references(const aten::Node& node);
std::vector<aten::ValueId> references(const aten::Argument& argument);

/// The value that a view is of and that an in-place operator writes: "self", or else "input".
/// It is -1 where there is none.
aten::ValueId subject(const aten::Node& node);
/// The value that the argument `name` refers to, or -1.
aten::ValueId reference(const aten::Node& node, std::string_view name);

/// For each call, whether an output or an input could be different without it.
std::vector<bool> live_calls(const aten::Graph& source);

}  // namespace pumice::ops
