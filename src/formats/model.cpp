#include "formats/model.hpp"

#include "formats/binary.hpp"
#include "formats/mistakes.hpp"
#include "formats/pt2/archive.hpp"
#include "formats/pte/program.hpp"
#include "formats/weight_names.hpp"
#include "formats/zip.hpp"
#include "ir/fail.hpp"
#include "platform/file.hpp"

namespace pumice::formats {
namespace {

std::vector<aten::Method> parse_methods(const Bytes& file, MethodChoice wanted,
                                        const std::filesystem::path& path) {
  if (!is_zip(file) && !pte::is_program(file)) reject_file(file);
  std::vector<aten::Method> methods =
      is_zip(file) ? pt2::read(file, wanted) : pte::read(file, wanted, path);
  unify_weight_names(methods);
  return methods;
}

}  // namespace

aten::Graph parse_model(const Bytes& file, std::string_view method,
                        const std::filesystem::path& path) {
  return std::move(parse_methods(file, method, path).front().graph);
}

ModelFile::ModelFile(std::filesystem::path path) : path_(std::move(path)) {
  read_file(path_, [&](const Bytes& file) { bytes_ = file; });
}

ModelFile::ModelFile(std::span<const std::byte> contents) : bytes_{contents} {
  if (contents.empty()) fail<FormatError>("the model in memory has no bytes");
}

void ModelFile::read(const std::function<void(const Bytes&)>& use) const {
  read_named(path_.empty() ? "the model in memory" : platform::to_string(path_), bytes_, use);
}

aten::Graph ModelFile::method(std::string_view name) const {
  aten::Graph graph;
  read([&](const Bytes& file) { graph = parse_model(file, name, path_); });
  return graph;
}

std::vector<aten::Method> ModelFile::methods() const {
  std::vector<aten::Method> methods;
  read([&](const Bytes& file) { methods = parse_methods(file, std::nullopt, path_); });
  return methods;
}

bool ModelFile::has_several_methods() const {
  size_t count = 0;
  read([&](const Bytes& file) {
    if (!is_zip(file) && !pte::is_program(file)) reject_file(file);
    count = is_zip(file) ? pt2::count_methods(file) : pte::count_methods(file);
  });
  return count > 1;
}

}  // namespace pumice::formats
