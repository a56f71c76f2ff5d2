#include "shader/compile.hpp"

#include <mutex>

#include "ir/fail.hpp"

#if defined(PUMICE_GLSLANG)
#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
// In glslang's source it lies elsewhere than once installed.
#if __has_include(<SPIRV/GlslangToSpv.h>)
#include <SPIRV/GlslangToSpv.h>
#else
#include <glslang/SPIRV/GlslangToSpv.h>
#endif
#endif

namespace pumice::shader {

#if defined(PUMICE_GLSLANG)

bool has_compiler() { return true; }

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

#else

bool has_compiler() { return false; }

Spirv compile(std::string_view /*source*/, Tier /*tier*/) {
  throw UnsupportedError("this build of Pumice has no shader compiler");
}

std::string compiler_version() { return "none"; }

#endif

}  // namespace pumice::shader
