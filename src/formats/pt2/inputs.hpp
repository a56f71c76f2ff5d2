#pragma once

#include "formats/pt2/nodes.hpp"

namespace pumice::formats::pt2 {

/// Adds the user's inputs to the graph, with a symbol for each dynamic size and integer.
/// An int or bool that the export fixed stays an input, which each call must repeat. A fixed
/// None, string or float is no input at all.
void read_inputs(const Json& program, const Json& notes, GraphBuilder& builder, Scope& scope);

}  // namespace pumice::formats::pt2
