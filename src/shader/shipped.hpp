#pragma once

#include <filesystem>
#include <map>

#include "ir/graph/program.hpp"
#include "ir/target.hpp"
#include "shader/compile.hpp"

namespace pumice::shader {

/// A folder of shaders compiled ahead of time. Each is NAME.spv, named after its source. An index
/// lists them with their checksums, and the targets that they were generated for.
class Shipped {
 public:
  /// Throws FormatError if the index is missing or damaged.
  static Shipped open(const std::filesystem::path& folder);
  /// For writing. What the folder holds for the same targets stays, so that models can share it.
  static Shipped create(const std::filesystem::path& folder, std::vector<Target> targets);

  /// The template's name and a hash of the source, as in "reduce_5f0c1a9e3b7d2468".
  static std::string name_of(const Shader& shader);

  const std::vector<Target>& targets() const { return targets_; }
  /// Nothing if it is missing or damaged. Thread-safe.
  std::optional<Spirv> find(const Shader& shader) const;

  /// Lists a shader whose file has been written.
  void add(const Shader& shader, const Spirv& spirv);
  void write_index() const;

 private:
  std::filesystem::path folder_;
  std::vector<Target> targets_;
  /// By name.
  std::map<std::string, std::string> checksums_;
};

}  // namespace pumice::shader
