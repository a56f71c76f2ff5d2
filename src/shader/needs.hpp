#pragma once

#include <string>

#include "ir/target.hpp"

namespace pumice::shader {

/// The GLSL that opens a shader with these needs: its extensions, its float controls, and the
/// macros by which templates ask what they may use.
std::string declare(const Needs& needs);

}  // namespace pumice::shader
