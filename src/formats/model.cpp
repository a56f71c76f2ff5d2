#include "formats/model.hpp"

#include "formats/binary.hpp"
#include "formats/mistakes.hpp"
#include "formats/pt2/archive.hpp"
#include "formats/pte/program.hpp"
#include "formats/zip.hpp"

namespace pumice::formats {

aten::Graph parse_model(const Bytes& file, std::string_view method,
                        const std::filesystem::path& path) {
  if (is_zip(file)) return pt2::read(file, method);
  if (pte::is_program(file)) return pte::read(file, method, path);
  reject_file(file);
}

aten::Graph read_model(const std::filesystem::path& path, std::string_view method) {
  aten::Graph graph;
  read_file(path, [&](const Bytes& file) { graph = parse_model(file, method, path); });
  return graph;
}

}  // namespace pumice::formats
