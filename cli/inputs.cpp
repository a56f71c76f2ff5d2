#include "inputs.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "ir/fail.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

using internal::NamedTensor;

std::optional<Tensor> parse_number(std::string_view text) {
  if (text == "true" || text == "false") {
    Tensor flag(DType::boolean, {});
    *static_cast<bool*>(flag.mutable_data()) = text == "true";
    return flag;
  }
  Tensor number(DType::int64, {});
  const char* end = text.data() + text.size();
  const auto [stop, error] =
      std::from_chars(text.data(), end, *static_cast<int64_t*>(number.mutable_data()));
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

std::vector<NamedTensor> read_argument(const std::string& argument) {
  std::error_code ignored;
  // A path may itself contain '='.
  if (std::filesystem::exists(argument, ignored)) return internal::read_tensors(argument);
  const size_t equals = argument.find('=');
  const std::string name = equals == std::string::npos ? "" : argument.substr(0, equals);
  const std::string value = argument.substr(equals + 1);
  if (auto number = parse_number(value)) return {{name, *number}};
  std::vector<NamedTensor> tensors = internal::read_tensors(value);
  if (tensors.size() != 1) {
    fail<InputError>("input '{}': '{}' holds {} arrays, not one", name, value, tensors.size());
  }
  tensors[0].name = name;
  return tensors;
}

// Arrays without a name fill, in order, the places that the named ones leave.
std::vector<std::optional<Tensor>> place(const std::vector<NamedTensor>& given,
                                         const std::vector<std::string>& names) {
  std::vector<std::optional<Tensor>> places(names.size());
  std::vector<Tensor> unnamed;
  for (const auto& [name, tensor] : given) {
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index < names.size()) {
      if (places[index]) fail<InputError>("input '{}' is given twice", name);
      places[index] = tensor;
    } else if (name.empty() || name.starts_with("arr_")) {  // numpy.savez's name for the unnamed
      unnamed.push_back(tensor);
    } else {
      fail<InputError>("the model has no input '{}'; it takes {}", name, fmt::join(names, ", "));
    }
  }
  for (const Tensor& tensor : unnamed) {
    const auto free = std::ranges::find_if(places, [](const auto& taken) { return !taken; });
    if (free == places.end()) {
      fail<InputError>("too many inputs: the model takes {} ({})", names.size(),
                       fmt::join(names, ", "));
    }
    *free = tensor;
  }
  return places;
}

}  // namespace

std::vector<Tensor> gather_inputs(const Model& model, const std::vector<std::string>& arguments,
                                  Missing missing) {
  std::vector<NamedTensor> given;
  for (const std::string& argument : arguments) {
    for (NamedTensor& tensor : read_argument(argument)) given.push_back(std::move(tensor));
  }
  std::vector<std::string> names;
  for (const TensorInfo& input : model.inputs()) names.push_back(input.name);

  std::vector<Tensor> inputs, invented;
  for (const std::optional<Tensor>& tensor : place(given, names)) {
    const size_t index = inputs.size();
    if (!tensor && missing == Missing::refuse) {
      fail<InputError>("input '{0}' is missing; give it as --input {0}=FILE.npy", names[index]);
    }
    if (!tensor && invented.empty()) invented = internal::typical_inputs(model);
    inputs.push_back(tensor ? *tensor : invented[index]);
  }
  // The model's writes must not reach a file.
  for (const int place : internal::written_inputs(model)) {
    inputs[place] = internal::writable_copy(inputs[place]);
  }
  return inputs;
}

std::map<std::string, Tensor> named_inputs(const std::vector<std::string>& arguments) {
  std::map<std::string, Tensor> inputs;
  for (const std::string& argument : arguments) {
    for (const auto& [name, tensor] : read_argument(argument)) {
      if (name.empty()) fail<InputError>("give the input's name, as in NAME={}", argument);
      if (!inputs.emplace(name, tensor).second) fail<InputError>("input '{}' is given twice", name);
    }
  }
  return inputs;
}

}  // namespace pumice::cli
