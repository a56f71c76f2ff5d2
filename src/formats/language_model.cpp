#include "formats/language_model.hpp"

#include <algorithm>
#include <array>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "formats/pt2/json.hpp"
#include "formats/zip.hpp"
#include "ir/fail.hpp"

namespace pumice::formats {
namespace {

using pt2::Json;

constexpr int64_t newest_format = 2;
constexpr std::string_view description_entry = "extra/pumice_llm.json";
constexpr size_t description_bytes = size_t{16} << 20;

/// The folder that holds the archive's contents.
std::optional<std::string> described_root(const Zip& zip) {
  for (const std::string& name : zip.names()) {
    if (!name.ends_with(description_entry) || name.starts_with("__MACOSX/")) continue;
    std::string root = name.substr(0, name.size() - description_entry.size());
    if (root.empty() || root.ends_with('/')) return root;
  }
  return std::nullopt;
}

int64_t integer_from(const Json& json, int64_t least) {
  const int64_t value = pt2::integer_of(json);
  if (value < least || value > INT32_MAX) fail<FormatError>("{} is out of range", value);
  return value;
}

std::optional<int64_t> optional_integer(const Json& object, std::string_view key, int64_t least) {
  const Json& json = pt2::optional(object, key);
  return json.is_null() ? std::nullopt : std::optional(integer_from(json, least));
}

std::vector<int64_t> integer_list(const Json& object, std::string_view key, int64_t least) {
  std::vector<int64_t> list;
  const Json& json = pt2::optional(object, key);
  if (json.is_null()) return list;
  for (const Json& item : pt2::items_of(json)) list.push_back(integer_from(item, least));
  return list;
}

LanguageModel::Encode encode_from(const Json& json) {
  const std::string& role = pt2::text_of(json.at("role"));
  if (role != "encoder" && role != "images") fail<FormatError>("no role is '{}'", printable(role));
  LanguageModel::Encode encode;
  encode.role = role == "images" ? LanguageModel::Role::images : LanguageModel::Role::encoder;
  for (const auto& [name, mask] : pt2::optional(json, "masks").items()) {
    encode.masks[name] = {pt2::text_of(mask.at("like")), integer_list(mask, "dims", 0)};
  }
  return encode;
}

void read_fields(const Json& json, LanguageModel& model) {
  model.max_tokens = integer_from(json.at("max_tokens"), 1);
  model.vocab_size = integer_from(json.at("vocab_size"), 1);
  model.weights = pt2::text_of(json.at("weights"));
  model.stop_ids = integer_list(json, "stop_ids", INT32_MIN);
  model.start_ids = integer_list(json, "start_ids", 0);
  model.suppress_ids = integer_list(json, "suppress_ids", INT32_MIN);
  model.suppress_first_ids = integer_list(json, "suppress_first_ids", INT32_MIN);
  model.scaled_beyond = optional_integer(json, "scaled_beyond", 1);
  model.rewind = optional_integer(json, "rewind", 0);
  model.longest_call = optional_integer(json, "longest_call", 1);
  if (json.contains("encode")) model.encode = encode_from(json.at("encode"));
  if (json.contains("long_rope")) {
    model.long_rope_lengths = integer_list(json.at("long_rope"), "lengths", 1);
    model.long_rope_refills = json.at("long_rope").at("refills_cache").get<bool>();
  }
}

void find_rotary_lengths(const Json& graph, LanguageModel& model) {
  // Their `generate` computes the whole cache anew when the sequence becomes long.
  constexpr std::array refilling_families = {".phi3.", ".phi4_multimodal.", ".phimoe."};
  for (const Json& node : pt2::items_of(graph.at("nodes"))) {
    for (const Json& argument : pt2::items_of(node.at("inputs"))) {
      const Json& subgraph = pt2::optional(argument.at("arg"), "as_graph");
      if (!subgraph.is_null()) find_rotary_lengths(subgraph.at("graph"), model);
    }
    const Json& stack = pt2::optional(node.at("metadata"), "nn_module_stack");
    if (node.at("target") != "torch.ops.aten.gt.Scalar" || stack.is_null()) continue;
    const std::string layer = pt2::text_of(stack).substr(pt2::text_of(stack).rfind(',') + 1);
    const auto mentions = [&](const char* part) { return layer.find(part) != std::string::npos; };
    if (!mentions("Rotary")) continue;
    const int64_t length = integer_from(node.at("inputs").at(1).at("arg").at("as_int"), 1);
    if (std::ranges::count(model.long_rope_lengths, length) == 0) {
      model.long_rope_lengths.push_back(length);
    }
    model.long_rope_refills |= std::ranges::any_of(refilling_families, mentions);
  }
}

/// The first release did not describe LongRoPE, but its rotary layers compare with the length.
void find_long_rope(Zip& zip, const std::string& root, LanguageModel& model) {
  const std::string constants = root + "data/constants/model_constants_config.json";
  if (!zip.contains(constants)) return;
  if (as_text(zip.read(constants, limits::json_bytes)).find("long_inv_freq") == std::string::npos) {
    return;
  }
  const Bytes text = zip.read(root + "models/model.json", limits::json_bytes);
  const Json program = pt2::parse_json(as_text(text), "the graph");
  find_rotary_lengths(program.at("graph_module").at("graph"), model);
}

/// Whatever goes wrong in `read` is damage to `what`.
void reading(std::string_view what, const std::function<void()>& read) {
  try {
    read();
  } catch (const Json::exception& error) {
    fail<FormatError>("{} is damaged: {}", what, printable(error.what()));
  } catch (const FormatError& error) {
    fail<FormatError>("{} is damaged: {}", what, error.what());
  }
}

std::optional<LanguageModel> parse_language_model(const Bytes& file) {
  if (!is_zip(file)) return std::nullopt;
  Zip zip(file);
  const std::optional<std::string> root = described_root(zip);
  if (!root) return std::nullopt;

  LanguageModel model;
  reading("its pumice_llm.json", [&] {
    const Bytes text = zip.read(*root + std::string(description_entry), description_bytes);
    const Json json = pt2::parse_json(as_text(text), "it");
    model.format_version = integer_from(json.at("format_version"), 1);
    if (model.format_version <= newest_format) read_fields(json, model);
  });
  if (model.format_version > newest_format) {
    fail<FormatError>("it has format version {}, but this Pumice reads up to {}; update Pumice",
                      model.format_version, newest_format);
  }
  if (model.format_version == 1 && model.long_rope_lengths.empty()) {
    reading("the graph", [&] { find_long_rope(zip, *root, model); });
  }
  const auto extra = [&](const char* name) {
    const std::string entry = *root + "extra/" + name;
    return std::string(zip.contains(entry) ? as_text(zip.read(entry, limits::json_bytes)) : "");
  };
  model.tokenizer = extra("pumice_tokenizer.json");
  model.chat = extra("pumice_chat.json");
  return model;
}

}  // namespace

// Programs that were written for format 1 keep their results.
Precision LanguageModel::usual_precision() const {
  return format_version > 1 && weights.starts_with("int") ? Precision::fast : Precision::model;
}

std::optional<LanguageModel> read_language_model(const ModelFile& file) {
  std::optional<LanguageModel> model;
  file.read([&](const Bytes& bytes) { model = parse_language_model(bytes); });
  return model;
}

}  // namespace pumice::formats
