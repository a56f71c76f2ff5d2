#pragma once

#include <string>
#include <string_view>

#include "ir/target.hpp"

namespace pumice::shader {

/// How exact the device's own conversions between fp32 and fp16 are. Where they fall short, shaders
/// convert with integer operations.
struct HalfConversion {
  bool keeps_subnormals = false;
  /// They keep subnormals and round to nearest even, so they can be used as they are.
  bool is_native = false;
};

/// Adds to `needs` those of the target's float controls that matter to this code. A CPU's driver
/// keeps subnormals without being asked, so `on_cpu` stands in for that control.
HalfConversion add_float_controls(std::string_view code, const Target& target, bool on_cpu,
                                  Needs& needs);

/// The GLSL that opens a shader with these needs: its extensions, its float controls, and the
/// macros by which templates ask what they may use.
std::string declare(const Needs& needs);

}  // namespace pumice::shader
