#include "shader/shipped.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

#include "ir/fail.hpp"
#include "platform/file.hpp"
#include "shader/digest.hpp"

namespace pumice {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MatrixShape, m, n, k, operands, sums)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Features, bits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Target, features, fast_integer_dot, matrix_shapes, subgroup_size,
                                   min_subgroup_size, max_subgroup_size, max_subgroups, vendor,
                                   compute_units, software, max_invocations, shared_bytes,
                                   max_groups, storage_buffers, storage_images, sampled_images,
                                   push_constant_bytes, uniform_bytes, binding_bytes,
                                   offset_alignment, texture_size, choices)

namespace shader {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* index_name = "shaders.json";
// Seeds the index's checksum, so an index of another format counts as damaged.
constexpr std::string_view format = "pumice shaders 2";

std::string checksum(std::span<const std::byte> bytes, std::string_view name) {
  return fmt::format("{:016x}", digest(bytes, digest(name))[0]);
}

// Of the values, so that it survives a change of line endings.
std::string checksum(const std::vector<Target>& targets) {
  const std::string text = Json(targets).dump();
  return checksum(std::as_bytes(std::span(text)), format);
}

std::vector<Target> without_choices(std::vector<Target> targets) {
  for (Target& target : targets) target.choices.clear();
  return targets;
}

[[noreturn]] void refuse(const fs::path& folder, std::string_view why) {
  fail<FormatError>("{}; `pumice shaders MODEL --output {}` writes a folder of shaders", why,
                    platform::to_string(folder));
}

Json read_index(const fs::path& folder) {
  try {
    const Bytes file = platform::map_file(folder / index_name);
    const auto* text = reinterpret_cast<const char*>(file.span.data());
    return Json::parse(text, text + file.span.size(), nullptr, false);
  } catch (const FormatError& error) {
    refuse(folder, error.what());
  }
}

}  // namespace

Shipped Shipped::open(const fs::path& folder) {
  const Json index = read_index(folder);
  const std::string damaged = fmt::format("'{}' is damaged, or from another version of Pumice",
                                          platform::to_string(folder / index_name));
  Shipped shipped;
  shipped.folder_ = folder;
  try {
    index.at("targets").get_to(shipped.targets_);
    index.at("shaders").get_to(shipped.checksums_);
    if (index.at("checksum") != checksum(shipped.targets_)) refuse(folder, damaged);
  } catch (const Json::exception&) {
    refuse(folder, damaged);
  }
  return shipped;
}

Shipped Shipped::create(const fs::path& folder, std::vector<Target> targets) {
  try {
    Shipped earlier = open(folder);
    if (checksum(without_choices(earlier.targets_)) == checksum(without_choices(targets))) {
      earlier.targets_ = std::move(targets);
      return earlier;
    }
  } catch (const FormatError&) {
    // There is nothing to keep.
  }
  Shipped shipped;
  shipped.folder_ = folder;
  shipped.targets_ = std::move(targets);
  return shipped;
}

std::string Shipped::name_of(const Shader& shader) {
  const Digest source = digest(fmt::format("{}\n{}", int(shader.tier), shader.source));
  return fmt::format("{}_{:016x}", shader.name, source[0]);
}

std::optional<Spirv> Shipped::find(const Shader& shader) const {
  const std::string name = name_of(shader);
  const auto listed = checksums_.find(name);
  if (listed == checksums_.end()) return std::nullopt;
  try {
    const Bytes file = platform::map_file(folder_ / (name + ".spv"));
    if (checksum(file.span, name) != listed->second) return std::nullopt;
    Spirv spirv(file.span.size() / sizeof(uint32_t));
    std::memcpy(spirv.data(), file.span.data(), spirv.size() * sizeof(uint32_t));
    return spirv;
  } catch (const FormatError&) {
    return std::nullopt;
  }
}

void Shipped::add(const Shader& shader, const Spirv& spirv) {
  const std::string name = name_of(shader);
  checksums_[name] = checksum(std::as_bytes(std::span(spirv)), name);
}

void Shipped::write_index() const {
  const Json index = {
      {"checksum", checksum(targets_)}, {"shaders", checksums_}, {"targets", targets_}};
  const std::string text = index.dump(1) + '\n';
  platform::write_file(folder_ / index_name, std::as_bytes(std::span(text)));
}

}  // namespace shader
}  // namespace pumice
