#pragma once

#include <filesystem>
#include <string_view>

#include "ir/aten.hpp"

namespace pumice::formats {

/// Reads a .pt2 or .pte file, told apart by content. Weights point into the mapped file.
/// `method` picks among a .pte's methods: empty means "forward", or the only one.
/// Throws FormatError for a damaged file or one of another kind.
aten::Graph read_model(const std::filesystem::path& path, std::string_view method = {});

}  // namespace pumice::formats
