#include "shader/compile.hpp"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <glslang/SPIRV/spirv.hpp11>
#include <mutex>
#include <unordered_map>

#include "ir/fail.hpp"

namespace pumice::shader {

Spirv compile(std::string_view source, Tier tier) {
  static std::once_flag started;
  std::call_once(started, glslang::InitializeProcess);

  const bool modern = tier >= Tier::matrix;
  const char* text = source.data();
  const int length = int(source.size());
  glslang::TShader shader(EShLangCompute);
  shader.setStringsWithLengths(&text, &length, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan,
                      modern ? glslang::EShTargetVulkan_1_3 : glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv,
                      modern ? glslang::EShTargetSpv_1_6 : glslang::EShTargetSpv_1_3);

  const auto rules = EShMessages(EShMsgSpvRules | EShMsgVulkanRules);
  if (!shader.parse(GetDefaultResources(), 450, false, rules)) {
    fail<Error>("a shader does not compile:\n{}", shader.getInfoLog());
  }
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(rules)) fail<Error>("a shader does not link:\n{}", program.getInfoLog());

  Spirv spirv;
  glslang::SpvOptions options;
  options.disableOptimizer = true;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), spirv, &options);
  return spirv;
}

std::string compiler_version() {
  const glslang::Version version = glslang::GetVersion();
  return fmt::format("glslang {}.{}.{}", version.major, version.minor, version.patch);
}

Footprint footprint(std::span<const uint32_t> spirv) {
  constexpr size_t header_words = 5;
  constexpr auto shared = uint32_t(spv::StorageClass::Workgroup);
  // By id: the bytes of a type or of what a pointer points to, or the value of a constant.
  std::unordered_map<uint32_t, int64_t> values;
  std::span<const uint32_t> size_ids;
  Footprint result;
  for (size_t at = header_words; at < spirv.size(); at += spirv[at] >> spv::WordCountShift) {
    const auto words = spirv.subspan(at + 1, (spirv[at] >> spv::WordCountShift) - 1);
    switch (spv::Op(spirv[at] & spv::OpCodeMask)) {
      case spv::Op::OpExecutionMode:
        if (spv::ExecutionMode(words[1]) != spv::ExecutionMode::LocalSize) break;
        result.invocations = int64_t{words[2]} * words[3] * words[4];
        break;
      case spv::Op::OpExecutionModeId:
        if (spv::ExecutionMode(words[1]) == spv::ExecutionMode::LocalSizeId) {
          size_ids = words.subspan(2);
        }
        break;
      case spv::Op::OpConstant:
        values[words[1]] = words[2];
        break;
      case spv::Op::OpTypeBool:
        values[words[0]] = 4;
        break;
      case spv::Op::OpTypeInt:
      case spv::Op::OpTypeFloat:
        values[words[0]] = words[1] / 8;
        break;
      case spv::Op::OpTypeVector:
      case spv::Op::OpTypeMatrix:
        values[words[0]] = values[words[1]] * (words[2] == 3 ? 4 : words[2]);
        break;
      case spv::Op::OpTypeArray:
        values[words[0]] = values[words[1]] * values[words[2]];
        break;
      case spv::Op::OpTypeStruct:
        for (const uint32_t member : words.subspan(1)) values[words[0]] += values[member];
        break;
      case spv::Op::OpTypePointer:
        values[words[0]] = values[words[2]];
        break;
      case spv::Op::OpVariable:
        if (words[2] == shared) result.shared_bytes += values[words[0]];
        break;
      default:
        break;
    }
  }
  if (!size_ids.empty()) {
    result.invocations = values[size_ids[0]] * values[size_ids[1]] * values[size_ids[2]];
  }
  return result;
}

}  // namespace pumice::shader
