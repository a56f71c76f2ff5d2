#include "runtime/generation/prompt.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "ir/dtype.hpp"
#include "ir/fail.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/generation/settings.hpp"
#include "runtime/internal.hpp"

namespace pumice::llm {
namespace {

using formats::LanguageModel;

constexpr const char* ids_input = "input_ids";
constexpr const char* mask_input = "attention_mask";

Tensor row_of(const std::vector<int64_t>& ids) {
  return internal::writable_copy(Tensor::borrow(DType::int64, {1, std::ssize(ids)}, ids.data()));
}

std::vector<int64_t> integers_in(const Tensor& tensor) {
  if (is_float(tensor.dtype()) || is_complex(tensor.dtype())) return {};
  const Tensor host = tensor.to_host();
  std::vector<int64_t> values(host.elements());
  for (int64_t i = 0; i < host.elements(); ++i) {
    values[i] = runtime::read_integer(host.data(), host.dtype(), i);
  }
  return values;
}

/// Masks come as bools or as integers, and a file takes them as int64.
Tensor own_copy(const Tensor& tensor) {
  if (tensor.dtype() != DType::boolean) {
    return tensor.resident() ? tensor : internal::writable_copy(tensor);
  }
  const std::vector<int64_t> values = integers_in(tensor);
  return internal::writable_copy(Tensor::borrow(DType::int64, tensor.shape(), values.data()));
}

/// A processor's result can be passed whole, with the prompt and its mask of ones.
bool only_repeats(const std::string& name, const Tensor& tensor, const std::vector<int64_t>& ids) {
  if (name == ids_input) return integers_in(tensor) == ids;
  return name == mask_input && integers_in(tensor) == std::vector<int64_t>(ids.size(), 1);
}

Tensor mask_of_ones(const TensorInfo& port, const LanguageModel::Mask& mask, const Tensor& like) {
  std::vector<int64_t> shape;
  for (const int64_t dim : mask.dims) {
    if (dim >= std::ssize(like.shape())) {
      fail<InputError>("input '{}' has too few dimensions: {}", mask.like, like.shape());
    }
    shape.push_back(like.shape()[dim]);
  }
  Tensor ones(port.dtype, std::move(shape));
  for (int64_t i = 0; i < ones.elements(); ++i) {
    if (is_float(port.dtype)) {
      runtime::write_float(ones.mutable_data(), port.dtype, i, 1);
    } else {
      runtime::write_integer(ones.mutable_data(), port.dtype, i, 1);
    }
  }
  return ones;
}

void fill_in(NamedTensors& inputs, const LanguageModel::Encode& encode,
             const std::vector<TensorInfo>& ports) {
  for (const TensorInfo& port : ports) {
    if (inputs.contains(port.name)) continue;
    const auto mask = encode.masks.find(port.name);
    const std::string& needed = mask == encode.masks.end() ? port.name : mask->second.like;
    if (!inputs.contains(needed)) fail<InputError>("the model needs '{}' among its inputs", needed);
    inputs.emplace(port.name, mask_of_ones(port, mask->second, inputs.at(needed)));
  }
}

bool equal_tensors(const Tensor& a, const Tensor& b) {
  return !a.resident() && !b.resident() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

}  // namespace

Prompt make_prompt(std::vector<int64_t> token_ids, const NamedTensors& inputs,
                   const LanguageModel& model, const std::optional<Model>& encode) {
  std::vector<std::string> names;
  if (encode) {
    for (const TensorInfo& port : encode->inputs()) names.push_back(port.name);
  }
  const auto takes = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  const bool has_encoder = encode && model.encode->role == LanguageModel::Role::encoder;

  Prompt prompt{std::move(token_ids), {}};
  for (const auto& [name, tensor] : inputs) {
    const bool is_ids = name == ids_input;
    // An encoder has a use for the mask, and may read other ids than its decoder.
    if ((is_ids || !has_encoder) && only_repeats(name, tensor, prompt.tokens)) continue;
    if (is_ids && !has_encoder) fail<InputError>("input '{}' differs from the prompt", name);
    if (!takes(name)) {
      fail<InputError>("the model has no input '{}'; it takes {}", name,
                       encode ? fmt::to_string(fmt::join(names, ", ")) : "only token ids");
    }
    prompt.inputs.emplace(name, own_copy(tensor));
  }
  if (has_encoder || !prompt.inputs.empty()) {
    if (takes(ids_input) && !prompt.inputs.contains(ids_input)) {
      if (prompt.tokens.empty()) fail<InputError>("the prompt is empty");
      prompt.inputs.emplace(ids_input, row_of(prompt.tokens));
      if (has_encoder) prompt.tokens.clear();
    }
    fill_in(prompt.inputs, *model.encode, encode->inputs());
  }
  if (has_encoder && prompt.tokens.empty()) prompt.tokens = model.start_ids;
  check_prompt(prompt.tokens, model);
  return prompt;
}

bool same_inputs(const NamedTensors& a, const NamedTensors& b, bool with_text) {
  return std::ranges::equal(a, b, [&](const auto& one, const auto& other) {
    const bool is_text = one.first == ids_input || one.first == mask_input;
    return one.first == other.first &&
           ((is_text && !with_text) || equal_tensors(one.second, other.second));
  });
}

}  // namespace pumice::llm
