#include "formats/model.hpp"

#include "formats/binary.hpp"
#include "formats/mistakes.hpp"
#include "formats/pt2/archive.hpp"
#include "formats/pte/program.hpp"
#include "formats/weight_names.hpp"
#include "formats/zip.hpp"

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

aten::Graph read_model(const std::filesystem::path& path, std::string_view method) {
  aten::Graph graph;
  read_file(path, [&](const Bytes& file) { graph = parse_model(file, method, path); });
  return graph;
}

bool has_several_methods(const std::filesystem::path& path) {
  size_t count = 0;
  read_file(path, [&](const Bytes& file) {
    if (!is_zip(file) && !pte::is_program(file)) reject_file(file);
    count = is_zip(file) ? pt2::count_methods(file) : pte::count_methods(file);
  });
  return count > 1;
}

std::vector<aten::Method> read_methods(const std::filesystem::path& path) {
  std::vector<aten::Method> methods;
  read_file(path, [&](const Bytes& file) { methods = parse_methods(file, std::nullopt, path); });
  return methods;
}

}  // namespace pumice::formats
