#pragma once

#include <filesystem>
#include <map>

#include "ir/graph/graph.hpp"
#include "pumice/options.hpp"

// From a file to lowered graphs, which needs no device.
namespace pumice::runtime {

/// By name.
using LoweredMethods = std::map<std::string, Graph>;

/// The one that `Options::method` picks.
Graph lower_file(const std::filesystem::path& path, const Options& options);
/// All of them. A buffer that one changes is state in each.
LoweredMethods lower_methods(const std::filesystem::path& path, const Options& options);

}  // namespace pumice::runtime
