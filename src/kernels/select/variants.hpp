#pragma once

#include "ir/graph/program.hpp"

namespace pumice::kernels {

struct Variant {
  /// As in "map_int8_texture_height_uniform".
  std::string name;
  Shader shader;
};

/// Every template, expanded over what its @variants line names, for a capable desktop GPU.
/// Combinations that a template never meets, such as a matmul of bools, are left out.
std::vector<Variant> all_variants();

}  // namespace pumice::kernels
