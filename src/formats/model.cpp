#include "formats/model.hpp"

#include "formats/binary.hpp"
#include "formats/mistakes.hpp"
#include "formats/pt2/archive.hpp"
#include "formats/zip.hpp"

namespace pumice::formats {

aten::Graph parse_model(const Bytes& file, std::string_view method) {
  if (is_zip(file)) return pt2::read(file, method);
  reject_file(file);
}

aten::Graph read_model(const std::filesystem::path& path, std::string_view method) {
  aten::Graph graph;
  read_file(path, [&](const Bytes& file) { graph = parse_model(file, method); });
  return graph;
}

}  // namespace pumice::formats
