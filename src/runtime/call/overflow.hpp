#pragma once

#include <functional>

#include "ir/graph/program.hpp"

// What the runtime does when a value overflows a tensor that Pumice chose to keep in fp16.
namespace pumice::runtime {

/// Widens `graph` where it overflowed and has `retry` run the result, until that reports no more.
/// `retry` must make `graph` the one that it is given. Where the wider graph needs shaders that
/// cannot be had, this is an UnsupportedError that names the node.
void widen_until_no_overflow(const Graph& graph, std::vector<Overflow> overflows,
                             const std::function<std::vector<Overflow>(Graph)>& retry);

/// As in "a value of 'add_3' (aten.add.Tensor in layers.1) is too large for fp16".
std::string describe_overflow(const Graph& graph, const Overflow& overflow);

}  // namespace pumice::runtime
