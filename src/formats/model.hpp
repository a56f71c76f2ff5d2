#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "ir/graph/aten.hpp"

namespace pumice::formats {

/// A .pt2 or .pte file, told apart by content. What is read from it points into its bytes.
/// Everything here throws FormatError for a damaged file or one of another kind.
class ModelFile {
 public:
  /// Maps the file.
  explicit ModelFile(std::filesystem::path path);
  /// The caller keeps the memory for as long as it uses what it has read.
  explicit ModelFile(std::span<const std::byte> contents);

  /// Hands the bytes to `use`, whose errors come out with the file's name in front.
  void read(const std::function<void(const Bytes&)>& use) const;
  /// `name` picks among several programs in one file: empty means the default, or the only one.
  aten::Graph method(std::string_view name) const;
  /// Weights of one name are one tensor.
  std::vector<aten::Method> methods() const;
  bool has_several_methods() const;

 private:
  /// Empty for a file in memory.
  std::filesystem::path path_;
  Bytes bytes_;
};

inline aten::Graph read_model(const std::filesystem::path& path, std::string_view method = {}) {
  return ModelFile(path).method(method);
}

/// One method, with no file's name in its errors. `path` is only used to find .ptd files.
aten::Graph parse_model(const Bytes& file, std::string_view method = {},
                        const std::filesystem::path& path = {});

}  // namespace pumice::formats
