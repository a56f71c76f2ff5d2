#pragma once

#include <string>
#include <vector>

#include "ir/graph/aten.hpp"
#include "ir/graph/graph.hpp"

namespace pumice::ops {

/// Turns operator calls into primitives. An UnsupportedError names every operator that is missing.
Graph lower(const aten::Graph& source);

/// Whether the table has this overload, as in "aten.add_.Tensor".
bool supports(std::string_view op);

/// The distinct operators of `source` that the table lacks, sorted.
std::vector<std::string> unsupported(const aten::Graph& source);

/// Every entry of the table, sorted.
std::vector<std::string> operator_names();

}  // namespace pumice::ops
