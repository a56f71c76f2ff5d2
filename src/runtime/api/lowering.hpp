#pragma once

#include <map>

#include "formats/model.hpp"
#include "ir/graph/graph.hpp"
#include "pumice/options.hpp"

// From a file to lowered graphs, which needs no device.
namespace pumice::runtime {

/// By name.
using LoweredMethods = std::map<std::string, Graph>;

Graph lower_graph(const aten::Graph& source, const Options& options);
/// The one that `Options::method` picks.
Graph lower_file(const formats::ModelFile& file, const Options& options);
/// All of them. A buffer that one changes is state in each.
LoweredMethods lower_methods(const formats::ModelFile& file, const Options& options);

}  // namespace pumice::runtime
