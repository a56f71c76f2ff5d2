#include "runtime/model/buffers.hpp"

#include <fmt/ranges.h>

#include <cstring>

#include "ir/fail.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/memory/staging.hpp"

namespace pumice::runtime {
namespace {

const BufferView& view_named(const State& state, const std::string& name) {
  if (const BufferView* view = state.view(name)) return *view;
  std::vector<std::string> names;
  for (const TensorInfo& buffer : describe_buffers(state)) names.push_back(buffer.name);
  if (names.empty()) names.emplace_back("none");
  fail<InputError>("the model's state has no buffer '{}' (it has {})", name,
                   fmt::join(names, ", "));
}

bool is_row_major(const BufferView& view) {
  int64_t elements = 1;
  bool in_order = true;
  for (size_t d = view.sizes.size(); d-- > 0;) {
    in_order &= view.sizes[d] == 1 || view.strides[d] == elements;
    elements *= view.sizes[d];
  }
  return in_order || elements == 0;
}

/// The byte at which an element, counted in row-major order, lies in the buffer's memory.
size_t byte_of(const BufferView& view, int64_t element) {
  int64_t place = 0;
  for (size_t d = view.sizes.size(); d-- > 0; element /= view.sizes[d]) {
    place += element % view.sizes[d] * view.strides[d];
  }
  return place * size_of(view.dtype);
}

std::vector<std::byte> memory_of(const State& state, const std::string& name) {
  std::vector<std::byte> memory(state.buffer(name).size());
  download(state.context(), state.buffer(name), memory);
  return memory;
}

Tensor read_buffer(const State& state, const std::string& name) {
  const BufferView& view = view_named(state, name);
  Tensor tensor = TensorAccess::allocate(view.dtype, view.sizes);
  auto* elements = static_cast<std::byte*>(tensor.mutable_data());
  if (is_row_major(view)) {
    download(state.context(), state.buffer(name), {elements, tensor.bytes()});
    return tensor;
  }
  const std::vector<std::byte> memory = memory_of(state, name);
  const size_t size = size_of(view.dtype);
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    std::memcpy(elements + i * size, &memory[byte_of(view, i)], size);
  }
  return tensor;
}

/// What the buffer's memory is to hold.
Bytes new_memory(const State& state, const std::string& name, const Tensor& given) {
  const BufferView& view = view_named(state, name);
  if (given.shape() != view.sizes) {
    fail<InputError>("buffer '{}': got [{}], but its shape is [{}]", name,
                     fmt::join(given.shape(), ", "), fmt::join(view.sizes, ", "));
  }
  const auto tensor = std::make_shared<const Tensor>(
      given.dtype() == view.dtype ? given.to_host() : convert(given, view.dtype, name));
  const auto* elements = static_cast<const std::byte*>(tensor->data());
  if (is_row_major(view)) return {{elements, tensor->bytes()}, tensor};
  const auto memory = std::make_shared<std::vector<std::byte>>(memory_of(state, name));
  const size_t size = size_of(view.dtype);
  for (int64_t i = 0; i < tensor->elements(); ++i) {
    std::memcpy(&(*memory)[byte_of(view, i)], elements + i * size, size);
  }
  return {*memory, memory};
}

}  // namespace

std::vector<TensorInfo> describe_buffers(const State& state) {
  std::vector<TensorInfo> buffers;
  for (const std::string& name : state.names()) {
    const BufferView* view = state.view(name);
    if (view == nullptr) continue;
    buffers.push_back({name, view->dtype});
    for (const int64_t size : view->sizes) buffers.back().shape.push_back({size, size});
  }
  return buffers;
}

std::vector<Tensor> read_buffers(const State& state, const std::vector<std::string>& names) {
  state.require_whole();
  std::vector<Tensor> tensors;
  for (const std::string& name : names) tensors.push_back(read_buffer(state, name));
  return tensors;
}

void write_buffers(State& state, const std::map<std::string, Tensor>& tensors) {
  std::map<std::string, Bytes> contents;
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    contents[name] = new_memory(state, name, tensor);
    bytes += state.buffer(name).size();
  }
  if (contents.empty()) return;
  const bool stays_torn = state.is_torn && contents.size() < describe_buffers(state).size();
  Uploader uploader(state.context(), bytes);
  state.is_torn = true;
  for (const auto& [name, memory] : contents) uploader.upload(memory, state.buffer(name));
  uploader.finish();
  state.is_torn = stays_torn;
}

}  // namespace pumice::runtime
