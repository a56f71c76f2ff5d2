#pragma once

#include "formats/builder.hpp"

namespace pumice::formats::pt2 {

/// Reads the zip archive that `torch.export.save` writes. Nothing in it is unpickled.
std::vector<aten::Method> read(const Bytes& file, MethodChoice wanted);
size_t count_methods(const Bytes& file);

}  // namespace pumice::formats::pt2
