#pragma once

#include <string>
#include <vector>

#include "formats/pt2/json.hpp"

// The graph's own names for its inputs are lower-cased and changed to avoid clashes, and those of
// its outputs are operators'. The names that the user knows are in the recorded call signature.
namespace pumice::formats::pt2 {

/// For each flattened input, its argument's name and keys as they are, joined by underscores.
std::vector<std::string> input_paths(const Json& module);

/// A distinct name for each of `count` flattened inputs, such as "x", "pair_0" or "batch_mask".
std::vector<std::string> input_names(const Json& module, size_t count);

/// Likewise for outputs: their keys or fields where they have any, else "output_0" and so on.
std::vector<std::string> output_names(const Json& module, size_t count);

}  // namespace pumice::formats::pt2
