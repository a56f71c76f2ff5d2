#include "runtime/device/tensor.hpp"

#include <fmt/ranges.h>

#include <cstdlib>
#include <cstring>

#include "ir/fail.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/memory/staging.hpp"

namespace pumice {
namespace {

int64_t count_elements(const std::vector<int64_t>& shape) {
  constexpr int64_t most = int64_t{1} << 56;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || (size > 0 && count > most / size)) {
      fail<InputError>("no tensor can have the shape [{}]", fmt::join(shape, ", "));
    }
    count *= size;
  }
  return count;
}

}  // namespace

struct Tensor::Impl {
  Impl(DType dtype, std::vector<int64_t> sizes)
      : dtype(dtype), shape(std::move(sizes)), elements(count_elements(shape)) {}

  size_t bytes() const { return size_t(elements) * size_of(dtype); }

  void own_memory() {
    writable = std::malloc(std::max<size_t>(bytes(), 1));
    if (writable == nullptr) fail<Error>("out of host memory for a tensor of {} bytes", bytes());
    owner = std::shared_ptr<void>(writable, std::free);
    data = writable;
  }

  DType dtype;
  std::vector<int64_t> shape;
  int64_t elements;

  const void* data = nullptr;
  /// Null for borrowed memory.
  void* writable = nullptr;
  std::shared_ptr<const void> owner;

  std::shared_ptr<runtime::OpenDevice> device;
  std::shared_ptr<const gpu::Buffer> buffer;
  std::optional<gpu::Image> image;
  mutable Writers writers;
};

void Writers::require_success(uint64_t number) const {
  if (number == last_failed) fail<InputError>("a tensor is the output of a call that failed");
}

Tensor TensorAccess::allocate(DType dtype, std::vector<int64_t> shape) {
  auto impl = std::make_shared<Tensor::Impl>(dtype, std::move(shape));
  impl->own_memory();
  return Tensor(std::move(impl));
}

Tensor TensorAccess::for_result(DType dtype, std::vector<int64_t> shape,
                                const runtime::OpenDevice& device) {
  const auto bytes = size_t(bytes_of(dtype, shape));
  std::shared_ptr<void> memory = device.results->acquire(bytes);
  if (!memory) return allocate(dtype, std::move(shape));
  return Tensor::wrap(dtype, std::move(shape), memory.get(), memory);
}

Tensor TensorAccess::resident(DType dtype, std::vector<int64_t> shape,
                              std::shared_ptr<runtime::OpenDevice> device,
                              std::shared_ptr<const gpu::Buffer> buffer) {
  auto impl = std::make_shared<Tensor::Impl>(dtype, std::move(shape));
  impl->device = std::move(device);
  impl->buffer = std::move(buffer);
  return Tensor(std::move(impl));
}

Tensor TensorAccess::image(std::shared_ptr<runtime::OpenDevice> device, gpu::Image image,
                           int64_t width, int64_t height) {
  auto impl =
      std::make_shared<Tensor::Impl>(DType::float32, std::vector<int64_t>{1, height, width, 4});
  impl->device = std::move(device);
  impl->image = std::move(image);
  return Tensor(std::move(impl));
}

int64_t TensorAccess::bytes_of(DType dtype, std::vector<int64_t> shape) {
  return int64_t(Tensor::Impl(dtype, std::move(shape)).bytes());
}

Tensor TensorAccess::upload(const Tensor& tensor,
                            const std::shared_ptr<runtime::OpenDevice>& device) {
  if (tensor.impl_->device == device) return tensor;
  const Tensor host = tensor.to_host();
  const int64_t size = runtime::bound_size(int64_t(host.bytes()));
  auto buffer = device->tensors->acquire(size, size);
  runtime::Uploader uploader(device->context, size);
  uploader.upload({{static_cast<const std::byte*>(host.data()), host.bytes()}}, *buffer);
  uploader.finish();
  return resident(host.dtype(), host.shape(), device, std::move(buffer));
}

const gpu::Buffer* TensorAccess::buffer_on(const Tensor& tensor,
                                           const runtime::OpenDevice& device) {
  return is_on(tensor, device) ? tensor.impl_->buffer.get() : nullptr;
}

bool TensorAccess::is_on(const Tensor& tensor, const runtime::OpenDevice& device) {
  return tensor.impl_->device.get() == &device;
}

const gpu::Image* TensorAccess::image_of(const Tensor& tensor) {
  return tensor.impl_->image ? &*tensor.impl_->image : nullptr;
}

bool TensorAccess::is_foreign(const Tensor& tensor) {
  return tensor.impl_->image || (tensor.impl_->buffer && tensor.impl_->buffer->is_foreign());
}

Writers* TensorAccess::writers(const Tensor& tensor) {
  return tensor.resident() && !is_foreign(tensor) ? &tensor.impl_->writers : nullptr;
}

void TensorAccess::require_written(const Tensor& tensor) {
  if (const Writers* own = writers(tensor)) own->require_success(own->last);
}

bool TensorAccess::is_borrowed(const Tensor& tensor) {
  return !tensor.resident() && tensor.impl_->writable == nullptr;
}

bool TensorAccess::overlap(const Tensor& a, const Tensor& b) {
  if (a.bytes() == 0 || b.bytes() == 0) return false;
  if (a.impl_->device != b.impl_->device) return false;
  if (a.impl_->image && b.impl_->image) return a.impl_->image->overlaps(*b.impl_->image);
  if (a.impl_->buffer && b.impl_->buffer) return a.impl_->buffer->overlaps(*b.impl_->buffer);
  if (a.resident()) return false;
  const auto start = [](const Tensor& x) { return reinterpret_cast<uintptr_t>(x.data()); };
  return start(a) < start(b) + b.bytes() && start(b) < start(a) + a.bytes();
}

void TensorAccess::overwrite(const Tensor& target, const Tensor& source) {
  if (target.bytes() == 0) return;
  if (!target.resident()) {
    std::memcpy(target.impl_->writable, source.to_host().data(), target.bytes());
    return;
  }
  const Tensor beside = upload(source, target.impl_->device);
  gpu::Commands commands(target.impl_->device->context);
  commands.copy(*beside.impl_->buffer, 0, *target.impl_->buffer, 0, int64_t(target.bytes()));
  commands.run();
}

Tensor::Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : Tensor(TensorAccess::allocate(dtype, std::move(shape))) {
  std::memset(mutable_data(), 0, bytes());
}

Tensor Tensor::borrow(DType dtype, std::vector<int64_t> shape, const void* data,
                      std::shared_ptr<const void> owner) {
  auto impl = std::make_shared<Impl>(dtype, std::move(shape));
  if (data == nullptr && impl->elements > 0) fail<InputError>("a tensor's data is null");
  impl->data = data;
  impl->owner = std::move(owner);
  return Tensor(std::move(impl));
}

Tensor Tensor::wrap(DType dtype, std::vector<int64_t> shape, void* data,
                    std::shared_ptr<const void> owner) {
  auto impl = std::make_shared<Impl>(dtype, std::move(shape));
  if (impl->elements == 0) return {dtype, impl->shape};
  if (data == nullptr) fail<InputError>("a tensor's data is null");
  impl->data = impl->writable = data;
  impl->owner = std::move(owner);
  return Tensor(std::move(impl));
}

DType Tensor::dtype() const { return impl_->dtype; }
const std::vector<int64_t>& Tensor::shape() const { return impl_->shape; }
int64_t Tensor::elements() const { return impl_->elements; }
size_t Tensor::bytes() const { return impl_->bytes(); }
bool Tensor::resident() const { return impl_->device != nullptr; }

std::optional<Device> Tensor::device() const {
  if (!resident()) return std::nullopt;
  return impl_->device->capabilities().device;
}

const void* Tensor::data() const {
  if (resident()) fail<InputError>("the tensor is on a device: call to_host() to read it");
  return impl_->data;
}

void* Tensor::mutable_data() {
  if (impl_->writable == nullptr) {
    fail<InputError>("a {} tensor cannot be written", resident() ? "resident" : "borrowed");
  }
  return impl_->writable;
}

Tensor Tensor::to(const Device& device) const {
  if (resident() && impl_->device->capabilities().device.index == device.index) return *this;
  return TensorAccess::upload(*this, runtime::OpenDevice::get(device.index, Limits::device));
}

Tensor Tensor::to_host() const {
  if (!resident()) return *this;
  if (impl_->image) fail<InputError>("the tensor is an image, which only a model can read");
  impl_->device->calls.settle_writers_of(*this);
  TensorAccess::require_written(*this);
  Tensor host = TensorAccess::for_result(dtype(), shape(), *impl_->device);
  runtime::download(impl_->device->context, *impl_->buffer,
                    {static_cast<std::byte*>(host.mutable_data()), bytes()});
  return host;
}

}  // namespace pumice
