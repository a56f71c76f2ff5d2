#pragma once

#include <string_view>

#include "ir/graph/aten.hpp"

namespace pumice::formats::pt2 {

/// Reads the zip archive that `torch.export.save` writes. Nothing in it is unpickled.
aten::Graph read(const Bytes& file, std::string_view method);

}  // namespace pumice::formats::pt2
