#pragma once

#include "formats/model.hpp"
#include "pumice/model.hpp"

// From a file or a graph to models. Loads with equal options are on one device.
namespace pumice::runtime {

/// The method that `Options::method` picks.
Model load_model(const formats::ModelFile& file, const Options& options);
std::map<std::string, Model> load_methods(const formats::ModelFile& file, const Options& options);
Model load_graph(const aten::Graph& graph, const Options& options);

}  // namespace pumice::runtime
