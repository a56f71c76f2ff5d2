#pragma once

#include <span>
#include <string_view>

namespace pumice::shader {

struct EmbeddedFile {
  /// Without its folder, as in "map.glsl".
  std::string_view name;
  std::string_view text;
};

/// Every .glsl file under src, as the build embedded it.
std::span<const EmbeddedFile> embedded_files();

}  // namespace pumice::shader
