#include "formats/pt2/subclass.hpp"

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "formats/zip.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

[[noreturn]] void refuse_pickled(const std::string& name) {
  fail<UnsupportedError>(
      "weight '{}' is saved as a pickle that only Python could rebuild; save the model with "
      "pumice.export, or call run_decompositions() on the program first",
      name);
}

/// Everything lies under one folder.
std::string folder_of(const Zip& zip, const std::string& weight) {
  constexpr std::string_view pickle = "data.pkl";
  for (const std::string& name : zip.names()) {
    if (name.ends_with(pickle)) return name.substr(0, name.size() - pickle.size());
  }
  refuse_pickled(weight);
}

}  // namespace

struct PickledTensor::File {
  File(const Bytes& saved, const std::string& name)
      : zip(saved),
        folder(folder_of(zip, name)),
        bytes(zip.read(folder + "data.pkl", limits::pickle_bytes)),
        pickle(bytes) {}

  Zip zip;
  std::string folder;
  Bytes bytes;
  Pickle pickle;
};

PickledTensor::PickledTensor(const Bytes& saved, std::string name) : name_(std::move(name)) {
  if (!is_zip(saved)) refuse_pickled(name_);
  file_ = std::make_shared<File>(saved, name_);
  recipe_ = recipe_of(file_->pickle.root());
}

PickledTensor::Recipe PickledTensor::recipe_of(const Pickle::Object& object) const {
  const Pickle& pickle = file_->pickle;
  const Pickle::Object* call = &object;
  for (int depth = 0; depth < limits::nesting && call->kind == Pickle::Object::Kind::call;
       ++depth) {
    const std::string_view callee = pickle.item(*call, 0).text;
    const Pickle::Object& arguments = pickle.item(*call, 1);
    if (callee == "torch._tensor\n_rebuild_from_type_v2\n") {
      // It takes another callee, the class, that callee's arguments, and the attributes.
      return {pickle.item(arguments, 0).text, &pickle.item(arguments, 2),
              &pickle.item(arguments, 3)};
    }
    if (!callee.starts_with("torch._utils\n_rebuild_parameter")) return {callee, &arguments};
    call = &pickle.item(arguments, 0);
  }
  refuse_pickled(name_);
}

bool PickledTensor::is_wrapper() const {
  return recipe_.callee == "torch._utils\n_rebuild_wrapper_subclass\n";
}

PickledTensor PickledTensor::inner(const std::string& attribute) const {
  const Pickle& pickle = file_->pickle;
  const Pickle::Object* attributes = recipe_.attributes;
  for (size_t i = 0; attributes != nullptr && i + 1 < attributes->items.size(); i += 2) {
    if (pickle.item(*attributes, i).text != attribute) continue;
    PickledTensor part = *this;
    part.name_ = fmt::format("{}.{}", name_, printable(attribute));
    part.recipe_ = part.recipe_of(pickle.item(*attributes, i + 1));
    return part;
  }
  refuse_pickled(name_);
}

aten::Weight PickledTensor::weight(DType dtype) const {
  if (recipe_.callee != "torch._utils\n_rebuild_tensor_v2\n" &&
      recipe_.callee != "torch._utils\n_rebuild_tensor_v3\n") {
    refuse_pickled(name_);
  }
  const Pickle& pickle = file_->pickle;
  const std::string what = fmt::format("weight '{}'", name_);
  const auto integer = [&](const Pickle::Object& object) {
    if (object.kind != Pickle::Object::Kind::integer) fail<FormatError>("{} is damaged", what);
    return object.integer;
  };
  const auto argument = [&](size_t i) -> auto& { return pickle.item(*recipe_.arguments, i); };
  const auto integers = [&](const Pickle::Object& tuple) {
    std::vector<int64_t> values;
    for (size_t i = 0; i < tuple.items.size(); ++i)
      values.push_back(integer(pickle.item(tuple, i)));
    return values;
  };
  // The arguments are the storage, the offset, the sizes and the strides.
  aten::Weight weight{.name = name_,
                      .dtype = dtype,
                      .sizes = integers(argument(2)),
                      .strides = integers(argument(3))};
  const Bytes storage =
      file_->zip.read(fmt::format("{}data/{}", file_->folder, pickle.item(argument(0), 2).text));
  weight.bytes =
      strided_view(storage, dtype, weight.sizes, weight.strides, integer(argument(1)), what);
  return weight;
}

}  // namespace pumice::formats::pt2
