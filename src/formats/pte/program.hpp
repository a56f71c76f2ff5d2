#pragma once

#include <filesystem>
#include <string_view>

#include "ir/graph/aten.hpp"

namespace pumice::formats::pte {

bool is_program(const Bytes& file);

/// Reads one method of an ExecuTorch program, with its Vulkan delegates inlined. Weights that the
/// file lacks are looked for in .ptd files beside `path`.
aten::Graph read(const Bytes& file, std::string_view method, const std::filesystem::path& path);

}  // namespace pumice::formats::pte
