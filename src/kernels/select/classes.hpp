#pragma once

#include <functional>

#include "ir/graph/program.hpp"

namespace pumice::kernels {

/// Calls `visit` with the program of each shape class of a prepared graph that the target can run,
/// that of the typical sizes first. A tensor whose size has no useful bound is followed only as far
/// as one binding reaches.
void for_each_class(const Graph& graph, const Options& options, const Target& target,
                    const std::function<void(const Program&)>& visit);

}  // namespace pumice::kernels
