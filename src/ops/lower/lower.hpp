#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph/aten.hpp"
#include "ir/graph/graph.hpp"

namespace pumice::ops {

/// Turns operator calls into primitives. An UnsupportedError names every operator that is missing.
Graph lower(const aten::Graph& source);

/// The name of the state from which a model draws random numbers. No buffer of a module can have
/// it.
constexpr std::string_view generator_state = ".generator";

/// Sets where the random numbers of a lowered graph start, if it draws any: by default, anywhere.
void set_seed(Graph& graph, std::optional<uint64_t> seed);

/// Whether the table has this overload, as in "aten.add_.Tensor".
bool supports(std::string_view op);

/// The distinct operators of `source` that the table lacks, sorted.
std::vector<std::string> unsupported(const aten::Graph& source);

/// Every entry of the table, sorted.
std::vector<std::string> operator_names();

}  // namespace pumice::ops
