#pragma once

#include <filesystem>

#include "formats/builder.hpp"

namespace pumice::formats::pte {

bool is_program(const Bytes& file);

/// Reads methods of an ExecuTorch program, with their Vulkan delegates inlined. Weights that the
/// file lacks are looked for in .ptd files beside `path`.
std::vector<aten::Method> read(const Bytes& file, MethodChoice wanted,
                               const std::filesystem::path& path);
size_t count_methods(const Bytes& file);

}  // namespace pumice::formats::pte
