#pragma once

#include "ir/graph/program.hpp"

namespace pumice::kernels {

/// A dynamic count of rows that is 1 makes a class of sizes by itself, as it gets kernels of its
/// own. This is the graph with each such symbol put in as 1, if there is any. Its kernels then need
/// no uniforms and no indirect grids, which shortens each of the many small steps of decoding.
std::optional<Graph> with_single_rows(const Graph& graph, ShapeClass& shapes);

}  // namespace pumice::kernels
