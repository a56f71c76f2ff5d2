#include "shader/needs.hpp"

#include <array>
#include <string_view>

#include "ir/fail.hpp"

namespace pumice::shader {
namespace {

/// GLSL has no words for float controls, so they are given by their numbers in SPIR-V.
struct FloatControl {
  int capability = 0;
  int execution_mode = 0;
  int bits = 0;
};

struct Spelling {
  Feature feature;
  /// Defined as 1 or 0 in every shader.
  std::string_view macro;
  std::array<std::string_view, 2> extensions;
  FloatControl control = {};
};

constexpr std::string_view intrinsics = "GL_EXT_spirv_intrinsics";

constexpr std::array<Spelling, 8> spellings{{
    {Feature::fp16_arithmetic,
     "FP16_ARITHMETIC",
     {"GL_EXT_shader_explicit_arithmetic_types_float16"}},
    {Feature::int8_arithmetic, "INT8_ARITHMETIC", {"GL_EXT_shader_explicit_arithmetic_types_int8"}},
    {Feature::storage_16bit, "STORAGE_16BIT", {"GL_EXT_shader_16bit_storage"}},
    {Feature::integer_dot, "INTEGER_DOT", {"GL_EXT_integer_dot_product"}},
    {Feature::matrices, "MATRICES", {"GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics"}},
    {Feature::fp16_round_to_even, "FP16_ROUND_TO_EVEN", {intrinsics}, {4467, 4462, 16}},
    {Feature::fp16_subnormals, "FP16_SUBNORMALS", {intrinsics}, {4464, 4459, 16}},
    {Feature::fp32_special_values, "FP32_SPECIAL_VALUES", {intrinsics}, {4466, 4461, 32}},
}};

}  // namespace

HalfConversion add_float_controls(std::string_view code, const Target& target, bool on_cpu,
                                  Needs& needs) {
  const auto mentions = [&](std::string_view word) { return code.find(word) != code.npos; };
  const auto take = [&](Feature feature) {
    if (target.has(feature)) needs.features.add(feature);
    return target.has(feature);
  };
  // These are the bits of an infinity in a formula, as in a mask.
  if (mentions("7f800000") || mentions("ff800000")) take(Feature::fp32_special_values);
  if (!mentions("code_float16") && !needs.features.has(Feature::fp16_arithmetic)) return {true};

  HalfConversion halves{.keeps_subnormals = take(Feature::fp16_subnormals) || on_cpu};
  halves.is_native = take(Feature::fp16_round_to_even) && halves.keeps_subnormals &&
                     take(Feature::fp16_arithmetic);
  return halves;
}

std::string declare(const Needs& needs) {
  std::string extensions;
  const auto require = [&](std::string_view name) {
    const std::string line = fmt::format("#extension {} : require\n", name);
    if (!name.empty() && extensions.find(line) == std::string::npos) extensions += line;
  };
  if (needs.subgroup_size > 1) {
    require("GL_KHR_shader_subgroup_basic");
    require("GL_KHR_shader_subgroup_shuffle");
  }
  std::string lines = fmt::format("#define SUBGROUP_SIZE {}\n", needs.subgroup_size);
  for (const auto& [feature, macro, names, control] : spellings) {
    lines += fmt::format("#define {} {:d}\n", macro, needs.features.has(feature));
    if (!needs.features.has(feature)) continue;
    for (const std::string_view name : names) require(name);
    if (control.bits == 0) continue;
    lines += fmt::format(
        "spirv_execution_mode(extensions = [\"SPV_KHR_float_controls\"], capabilities = [{}], {}, "
        "{});\n",
        control.capability, control.execution_mode, control.bits);
  }
  return extensions + lines;
}

}  // namespace pumice::shader
