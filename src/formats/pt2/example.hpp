#pragma once

#include <optional>

#include "formats/pt2/json.hpp"
#include "ir/graph/aten.hpp"

namespace pumice::formats::pt2 {

/// Reads a tensor's entry in "tensor_values". Gives nothing for a missing entry, for one beyond the
/// limits, and for a size that depends on data, which has no value in the example.
std::optional<aten::Example> read_example(const Json& meta);

}  // namespace pumice::formats::pt2
