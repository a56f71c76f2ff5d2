#pragma once

#include <set>
#include <vector>

#include "ir/graph/aten.hpp"

namespace pumice::ops {

/// The values that a call, or one argument, refers to.
std::vector<aten::ValueId> references(const aten::Node& node);
std::vector<aten::ValueId> references(const aten::Argument& argument);

/// The values from outside that a body refers to. They count among the references of its call.
std::set<aten::ValueId> outer_values(const aten::Body& body);
/// The body as a graph, whose inputs are its parameters and those values.
aten::Graph as_graph(const aten::Body& body, int value_count);

/// The value that a result is a view of, and that an in-place operator writes: "self", or else
/// "input", or else the item of "tensors" at the result's place. It is -1 where there is none.
aten::ValueId subject(const aten::Node& node, size_t result = 0);
/// The value that the argument `name` refers to, or -1.
aten::ValueId reference(const aten::Node& node, std::string_view name);

/// For each call, whether an output or an input could be different without it.
std::vector<bool> live_calls(const aten::Graph& source);
/// The values that are outputs, or that anything but `view` and `reshape` takes.
std::set<aten::ValueId> values_whose_shape_matters(const aten::Graph& source);

}  // namespace pumice::ops
