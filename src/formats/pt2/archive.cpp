#include "formats/pt2/archive.hpp"

#include <algorithm>
#include <map>
#include <memory>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "formats/mistakes.hpp"
#include "formats/pt2/float8.hpp"
#include "formats/pt2/inputs.hpp"
#include "formats/pt2/names.hpp"
#include "formats/pt2/nodes.hpp"
#include "formats/zip.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

constexpr int64_t schema_major = 8;

/// Everything lies under one folder, named after the file as it was first saved.
std::string find_root(const Zip& zip) {
  constexpr std::string_view marker = "archive_format";
  for (const std::string& name : zip.names()) {
    if (!name.ends_with(marker)) continue;
    std::string root = name.substr(0, name.size() - marker.size());
    if (root.empty() || root.ends_with('/')) return root;
  }
  reject_archive(zip);
}

std::vector<int64_t> static_integers(const Json& sym_ints) {
  std::vector<int64_t> integers;
  for (const Json& item : items_of(sym_ints)) integers.push_back(integer_of(item.at("as_int")));
  return integers;
}

class Archive {
 public:
  explicit Archive(const Bytes& file) : zip_(file), root_(find_root(zip_)) {
    if (zip_.contains(root_ + "byteorder") &&
        as_text(zip_.read(root_ + "byteorder", limits::text_bytes)) == "big") {
      fail<UnsupportedError>("a big-endian machine saved this file; export on a little-endian one");
    }
    zip_.verify(root_ + "data/weights/");
  }

  std::vector<std::string> model_names() const {
    const std::string start = root_ + "models/";
    constexpr std::string_view end = ".json";
    std::vector<std::string> models;
    for (const std::string& name : zip_.names()) {
      if (!name.starts_with(start) || !name.ends_with(end)) continue;
      models.push_back(name.substr(start.size(), name.size() - start.size() - end.size()));
    }
    if (models.empty()) {
      fail<FormatError>(
          "this .pt2 file holds no exported program (AOTInductor packages hold only compiled "
          "code); save one with torch.export.save");
    }
    return models;
  }

  /// Picks the model whose program and weights are read from here on.
  void select(std::string model) {
    model_ = std::move(model);
    configs_.clear();
  }

  Json program() { return json(fmt::format("models/{}.json", model_)); }

  /// What `pumice.export` has added to PyTorch's format, or null.
  Json notes() {
    const std::string name = "extra/pumice.json";
    return zip_.contains(root_ + name) ? json(name) : Json();
  }

  /// `folder` is "weights" or "constants".
  std::variant<aten::Weight, PickledTensor> weight(const std::string& folder,
                                                   const std::string& name) {
    const std::string what = fmt::format("weight '{}'", printable(name));
    const Json& payload = optional(config(folder), name);
    if (payload.is_null()) fail<FormatError>("the archive lacks {}", what);
    const Bytes storage =
        zip_.read(fmt::format("{}data/{}/{}", root_, folder, text_of(payload.at("path_name"))));
    const Json& meta = payload.at("tensor_meta");
    if (payload.at("use_pickle").get<bool>()) {
      const PickledTensor tensor(storage, printable(name));
      if (tensor.is_wrapper()) return tensor;
      return tensor.weight(stored_dtype_of(meta, what));
    }
    aten::Weight weight{.name = printable(name),
                        .dtype = stored_dtype_of(meta, what),
                        .sizes = static_integers(meta.at("sizes")),
                        .strides = static_integers(meta.at("strides"))};
    if (storage.span.empty() && count_elements(weight.sizes, what) > 0) {
      fail<FormatError>("{} has no data; export with real weights, not fake or meta tensors", what);
    }
    weight.bytes = strided_view(storage, weight.dtype, weight.sizes, weight.strides,
                                integer_of(meta.at("storage_offset").at("as_int")), what);
    return weight;
  }

 private:
  Json json(const std::string& name) {
    return parse_json(as_text(zip_.read(root_ + name, limits::json_bytes)), printable(name));
  }

  const Json& config(const std::string& folder) {
    Json& config = configs_[folder];
    if (config.is_null()) {
      if (zip_.contains(fmt::format("{}data/{}/{}.pt", root_, folder, model_))) {
        fail<FormatError>(
            "an old PyTorch pickled these weights; export again with PyTorch 2.11 or later");
      }
      config = json(fmt::format("data/{0}/{1}_{0}_config.json", folder, model_));
    }
    return config.at("config");
  }

  Zip zip_;
  std::string root_;
  std::string model_;
  std::map<std::string, Json> configs_;
};

void check_version(const Json& program) {
  const Json& version = program.at("schema_version");
  const int64_t major = integer_of(version.at("major"));
  if (major == schema_major) return;
  fail<FormatError>("its export schema is version {}.{}, but Pumice reads version {}; {}", major,
                    integer_of(version.at("minor")), schema_major,
                    major > schema_major ? "update Pumice, or export with an older PyTorch"
                                         : "export again with PyTorch 2.11 or later");
}

using WeightIds = std::map<std::string, aten::ValueId>;

WeightIds read_weights(Archive& archive, const Json& module, aten::Graph& graph, Scope& scope) {
  WeightIds ids;
  for (const Json& json : items_of(module.at("signature").at("input_specs"))) {
    const auto [kind, spec] = choice_of(json);
    if (kind == "user_input" || kind == "constant_input" || kind == "token") continue;
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") {
      fail<UnsupportedError>("the model takes a {}, which only PyTorch can run", printable(kind));
    }
    const bool in_state_dict =
        kind == "parameter" || (kind == "buffer" && spec.at("persistent").get<bool>());
    const std::string& name = text_of(spec.at(kind + "_name"));
    const std::string& value = text_of(spec.at("arg").at("name"));
    auto saved = archive.weight(in_state_dict ? "weights" : "constants", name);
    if (const auto* wrapper = std::get_if<PickledTensor>(&saved)) {
      scope.define_wrapper(value, *wrapper);
      continue;
    }
    auto& weight = std::get<aten::Weight>(saved);
    weight.is_anonymous = name.starts_with("lifted_tensor") || name.starts_with("_tensor_constant");
    weight.id = ids[name] = scope.define(value);
    graph.weights.push_back(std::move(weight));
  }
  return ids;
}

aten::ValueId tensor_named(const Scope& scope, const Json& name) {
  const aten::Argument argument = scope.lookup(text_of(name));
  if (const auto* ref = std::get_if<aten::Ref>(&argument.value)) return ref->id;
  fail<FormatError>("'{}' is no tensor", printable(text_of(name)));
}

void refuse_float8_output(const Json& graph, const Json& result) {
  for (const std::string& name : names_in(result)) {
    if (const std::string_view format = float8_name(graph, name); !format.empty()) {
      fail<UnsupportedError>("an output has dtype {}; only weights may have that", format);
    }
  }
}

void read_outputs(const Json& module, const WeightIds& weights, aten::Graph& graph, Scope& scope) {
  const Json::array_t& specs = items_of(module.at("signature").at("output_specs"));
  for (size_t i = 0; i < specs.size(); ++i) {
    const auto [kind, spec] = choice_of(specs[i]);
    // The signature may keep a name that the graph has since replaced, so values come from there.
    const Json& result = module.at("graph").at("outputs").at(i);
    if (kind == "user_output") {
      refuse_float8_output(module.at("graph"), result);
      graph.outputs.push_back({"", scope.argument(result)});
      continue;
    }
    if (kind == "token") continue;
    aten::ValueId target = 0;
    if (kind == "user_input_mutation") {
      target = tensor_named(scope, spec.at("user_input_name"));
    } else if (kind == "buffer_mutation" || kind == "parameter_mutation") {
      const std::string& name =
          text_of(spec.at(kind == "buffer_mutation" ? "buffer_name" : "parameter_name"));
      if (!weights.contains(name)) fail<FormatError>("there is no buffer '{}'", printable(name));
      target = weights.at(name);
    } else {
      fail<UnsupportedError>("the model has a {} output; export it for inference", printable(kind));
    }
    graph.mutations.push_back({target, tensor_named(scope, result.at("as_tensor").at("name"))});
  }
  std::vector<std::string> names = output_names(module, graph.outputs.size());
  for (size_t i = 0; i < names.size(); ++i) graph.outputs[i].name = std::move(names[i]);
}

void read_shared_state(const Json& notes, aten::Graph& graph) {
  const Json& names = optional(notes, "shared_state");
  if (names.is_null()) return;
  std::vector<std::string>& shared = graph.shared_state.emplace();
  for (const Json& name : items_of(names)) shared.push_back(text_of(name));
}

using Dismantler = std::unique_ptr<Json, decltype([](Json* json) { dismantle(*json); })>;

aten::Graph read_selected(Archive& archive, const Json& notes) {
  Json program = archive.program();
  const Dismantler for_program(&program);
  check_version(program);
  const Json& module = program.at("graph_module");
  GraphBuilder builder;
  Scope scope(builder, module.at("graph"));
  const WeightIds weights = read_weights(archive, module, builder.graph, scope);
  read_inputs(program, notes, builder, scope);
  scope.read_nodes();
  read_outputs(module, weights, builder.graph, scope);
  read_shared_state(notes, builder.graph);
  return std::move(builder.graph);
}

}  // namespace

size_t count_methods(const Bytes& file) { return Archive(file).model_names().size(); }

std::vector<aten::Method> read(const Bytes& file, MethodChoice wanted) {
  try {
    Archive archive(file);
    const std::vector<std::string> models = archive.model_names();
    Json notes = archive.notes();
    const Dismantler for_notes(&notes);
    const Json& by_method = optional(notes, "methods");

    // `torch.export.save` calls its one program "model", which is a module's `forward`.
    std::vector<std::string> names = models;
    if (by_method.is_null() && wanted != "model" && std::ranges::count(names, "forward") == 0) {
      std::ranges::replace(names, std::string("model"), std::string("forward"));
    }
    const bool has_model = by_method.is_null() && std::ranges::count(names, "model") > 0;

    std::vector<aten::Method> methods;
    for (const size_t i : choose_methods(names, wanted, has_model ? "model" : "forward")) {
      archive.select(models[i]);
      const Json& own_notes = by_method.is_null() ? notes : optional(by_method, models[i]);
      methods.push_back({printable(names[i]), read_selected(archive, own_notes)});
    }
    return methods;
  } catch (const Json::exception& error) {
    fail<FormatError>("the graph is damaged: {}", printable(error.what()));
  }
}

}  // namespace pumice::formats::pt2
