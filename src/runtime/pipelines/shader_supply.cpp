#include "runtime/pipelines/shader_supply.hpp"

#include "ir/fail.hpp"
#include "platform/file.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {

ShaderSupply::ShaderSupply(const Options& options, shader::Cache& cache)
    : options_(options), cache_(cache) {
  if (!options.shaders.empty()) shipped_ = shader::Shipped::open(options.shaders);
}

shader::Spirv ShaderSupply::get(const Shader& shader) {
  if (shipped_) {
    if (auto spirv = shipped_->find(shader)) return std::move(*spirv);
    ++lacking_;
  }
  if (shader::has_compiler()) return shader::compile(shader.source, shader.tier, cache_);
  if (shipped_) {
    fail<UnsupportedError>("this build of Pumice has no shader compiler, and {}",
                           shortfall(fmt::format("shader '{}'", shader::Shipped::name_of(shader))));
  }
  fail<UnsupportedError>(
      "this build of Pumice has no shader compiler. With a full build, run `{}`, and load the "
      "model with the option shaders=DIR",
      command());
}

void ShaderSupply::report() const {
  if (lacking_ == 0) return;
  warn(options_,
       "compiling at load, as " + shortfall(fmt::format("{} of the shaders", lacking_.load())));
}

std::string ShaderSupply::command() const {
  const Options defaults;
  std::string flags;
  const auto add = [&](const char* name, auto option) {
    if (options_.*option == defaults.*option) return;
    flags += fmt::format(" --{} {}", name, name_of(options_.*option));
  };
  add("precision", &Options::precision);
  add("storage", &Options::storage);
  add("packing", &Options::packing);
  add("tier", &Options::tier);
  if (!options_.fuse) flags += " --no-fuse";
  if (!options_.method.empty()) flags += " --method " + options_.method;
  return fmt::format("pumice shaders MODEL{} --limits minimum --output DIR", flags);
}

std::string ShaderSupply::shortfall(std::string_view what) const {
  return fmt::format(
      "'{}' lacks {}. That folder is damaged, or was written for another model, options, device or "
      "version of Pumice, or for smaller sizes. Export the model with a max for each dynamic size, "
      "and with a full build run `{}`",
      platform::to_string(options_.shaders), what, command());
}

}  // namespace pumice::runtime
