#pragma once

#include <span>
#include <vector>

#include "ir/graph/graph.hpp"
#include "pumice/model.hpp"

// What the parts of the runtime ask of a graph.
namespace pumice::runtime {

inline bool fixed_at_load(const Node& node) { return node.kind == Kind::weight || node.constant; }

std::vector<int64_t> typical_symbols(const Graph& graph);
std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbols);
std::vector<TensorInfo> describe_ports(std::span<const Endpoint> endpoints);

}  // namespace pumice::runtime
