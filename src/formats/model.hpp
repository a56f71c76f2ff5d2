#pragma once

#include <filesystem>
#include <string_view>

#include "ir/graph/aten.hpp"

namespace pumice::formats {

/// Reads a .pt2 or .pte file, told apart by content. Weights point into the mapped file.
/// `method` picks among several programs in one file: empty means the default, or the only one.
/// Throws FormatError for a damaged file or one of another kind.
aten::Graph read_model(const std::filesystem::path& path, std::string_view method = {});

/// Every method of the file. Weights of one name are one tensor.
std::vector<aten::Method> read_methods(const std::filesystem::path& path);
bool has_several_methods(const std::filesystem::path& path);

/// Like `read_model`, for a file that is already in memory. `path` is only used to find .ptd files.
aten::Graph parse_model(const Bytes& file, std::string_view method = {},
                        const std::filesystem::path& path = {});

}  // namespace pumice::formats
