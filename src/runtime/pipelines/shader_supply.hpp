#pragma once

#include <atomic>

#include "shader/cache.hpp"
#include "shader/shipped.hpp"

namespace pumice::runtime {

/// Where a model's SPIR-V comes from: the shipped folder that its options name, else the disk
/// cache, else the compiler.
class ShaderSupply {
 public:
  ShaderSupply(const Options& options, shader::Cache& cache);

  /// Throws UnsupportedError, with the remedy, if it takes a compiler and the build has none.
  /// Thread-safe.
  shader::Spirv get(const Shader& shader);
  /// Warns if the shipped folder lacked any.
  void report() const;

 private:
  /// The command that ships the shaders of a model with these options.
  std::string command() const;
  std::string shortfall(std::string_view what) const;

  const Options& options_;
  shader::Cache& cache_;
  std::optional<shader::Shipped> shipped_;
  std::atomic<int> lacking_ = 0;
};

}  // namespace pumice::runtime
