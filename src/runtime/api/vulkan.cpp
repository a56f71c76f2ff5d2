#include "pumice/vulkan.h"

#include <bit>

#include "gpu/foreign.hpp"
#include "ir/fail.hpp"
#include "runtime/api/model_access.hpp"
#include "runtime/call/recorded_call.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/memory/sizes.hpp"

namespace pumice {
namespace {

void require_adopted(const Model& model) {
  if (ModelAccess::method(model).open_device()->capabilities().adopted) return;
  fail<InputError>("the model is on a device of Pumice's own: load it on the adopted one");
}

std::vector<gpu::Signal> signals_of(const std::vector<pumice_vulkan_semaphore>& semaphores) {
  std::vector<gpu::Signal> signals;
  for (const auto& [semaphore, value] : semaphores) {
    if (semaphore == VK_NULL_HANDLE) fail<InputError>("a Vulkan semaphore is null");
    signals.push_back({std::bit_cast<uint64_t>(semaphore), value});
  }
  return signals;
}

}  // namespace

struct VulkanFeatures::Impl : gpu::WantedFeatures {
  using WantedFeatures::WantedFeatures;
};

VulkanFeatures::VulkanFeatures(const pumice_vulkan_gpu& gpu) : impl_(std::make_shared<Impl>(gpu)) {}

const std::vector<const char*>& VulkanFeatures::extensions() const { return impl_->extensions; }
VkPhysicalDeviceFeatures2* VulkanFeatures::chain() { return &impl_->chain; }

struct VulkanRecording::Impl : runtime::RecordedCall {
  using RecordedCall::RecordedCall;
};

VulkanRecording::VulkanRecording(const Model& model, VkCommandBuffer commands,
                                 const std::vector<Tensor>& inputs,
                                 const std::vector<Tensor>& outputs) {
  require_adopted(model);
  if (commands == VK_NULL_HANDLE) fail<InputError>("the Vulkan command buffer is null");
  const auto& parts = ModelAccess::parts(model);
  impl_ = std::make_shared<Impl>(parts.method, parts.state, commands, inputs, outputs);
}

void VulkanRecording::check() const { impl_->check(); }

struct VulkanDevice::Impl {
  std::shared_ptr<runtime::OpenDevice> device;
};

VulkanDevice::VulkanDevice(const pumice_vulkan_device_info& info)
    : impl_(std::make_shared<Impl>()) {
  impl_->device = runtime::OpenDevice::adopt([&](int index) { return gpu::adopt(info, index); });
}

const Device& VulkanDevice::device() const { return impl_->device->capabilities().device; }

Tensor VulkanDevice::wrap(DType dtype, std::vector<int64_t> shape, VkBuffer buffer,
                          VkDeviceSize offset, VkDeviceSize size) const {
  const int64_t bytes = TensorAccess::bytes_of(dtype, shape);
  const int64_t bound = runtime::bound_size(bytes);
  if (size == VK_WHOLE_SIZE) fail<InputError>("a buffer's size must be given, not VK_WHOLE_SIZE");
  if (size < uint64_t(bound)) {
    fail<InputError>("a tensor of {} bytes needs {} of a buffer, a multiple of 32, but has {}",
                     bytes, bound, size);
  }
  const auto& context = impl_->device->context;
  return TensorAccess::resident(
      dtype, std::move(shape), impl_->device,
      std::make_shared<gpu::Buffer>(gpu::wrap_buffer(context, buffer, int64_t(offset), bound)));
}

Tensor VulkanDevice::wrap(VkImage image, VkFormat format, VkExtent2D extent,
                          VkImageLayout layout) const {
  return TensorAccess::image(impl_->device,
                             gpu::wrap_image(impl_->device->context, image, format, layout),
                             extent.width, extent.height);
}

Call VulkanDevice::submit(const Model& model, const std::vector<Tensor>& inputs,
                          const std::vector<Tensor>& outputs,
                          const std::vector<pumice_vulkan_semaphore>& waits,
                          const std::vector<pumice_vulkan_semaphore>& signals) {
  require_adopted(model);
  return CallAccess::submit(model, inputs, outputs,
                            {.waits = signals_of(waits), .signals = signals_of(signals)});
}

}  // namespace pumice
