#include <array>
#include <cstdlib>

#include "gpu/commands.hpp"
#include "gpu/vulkan.hpp"
#include "platform/fork.hpp"

namespace pumice::gpu {
namespace {

// Drivers tear themselves down in exit handlers, and some crash if they are used after that.
std::atomic<bool> exiting = false;

std::unique_ptr<Context::Impl> open_device(int index, Limits limits) {
  auto context = std::make_unique<Context::Impl>(survey(index, limits));
  const DeviceSetup& setup = context->setup;
  const Instance& vulkan = instance(limits);
  const vk::raii::PhysicalDevice& physical = vulkan.devices[index];
  context->device = create_device(physical, setup);
  context->queues.fill(*context->device.getQueue(setup.queue_family, 0));
  // An upload on the queue of the downloads would wait behind the download of the call before it.
  constexpr std::array transfers{Queue::download, Queue::upload};
  for (uint32_t i = 0; i < setup.transfer_queues; ++i) {
    context->queues[size_t(transfers.at(i))] = *context->device.getQueue(setup.transfer_family, i);
  }
  context->create_allocator(vulkan.handle, vulkan.loader.getDispatcher()->vkGetInstanceProcAddr,
                            *physical);
  // Handlers run in reverse, so this one precedes those that the driver has just registered.
  std::atexit([] { exiting = true; });
  vulkan.protect_from_forks();
  return context;
}

}  // namespace

void Context::Impl::create_allocator(const vk::raii::Instance& instance,
                                     PFN_vkGetInstanceProcAddr entry_point,
                                     vk::PhysicalDevice physical) {
  const VmaVulkanFunctions functions{
      .vkGetInstanceProcAddr = entry_point,
      .vkGetDeviceProcAddr = instance.getDispatcher()->vkGetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{
      .flags = setup.memory_budget ? uint32_t{VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT} : 0,
      .physicalDevice = VkPhysicalDevice(physical),
      .device = VkDevice(*device),
      // A quarter of the default, as the unused part of a block is a large share of a small model.
      .preferredLargeHeapBlockSize = 64 << 20,
      .pVulkanFunctions = &functions,
      .instance = VkInstance(*instance),
      .vulkanApiVersion = VK_API_VERSION_1_1};
  check(vmaCreateAllocator(&info, &allocator), "creating the allocator");
}

Context::Impl::~Impl() {
  vmaDestroyAllocator(allocator);
  if (setup.capabilities.adopted) std::ignore = device.release();
}

void Context::Impl::abandon(vk::Fence fence) {
  const std::scoped_lock lock(mutex);
  failed = true;
  abandoned.push_back(fence);
}

bool Context::Impl::may_destroy() {
  // The application knows how long its own device lasts, and expects nothing to be left on it.
  const bool is_gone = exiting && !setup.capabilities.adopted;
  if (is_gone || platform::forked_since_first_asked()) return false;
  if (!failed) return true;
  const std::scoped_lock lock(mutex);
  if (abandoned.empty()) return true;
  const uint64_t patience = std::exchange(waited_for_abandoned, true) ? 0 : 5'000'000'000;
  const VkResult result = device.getDispatcher()->vkWaitForFences(
      VkDevice(*device), uint32_t(abandoned.size()),
      reinterpret_cast<const VkFence*>(abandoned.data()), VK_TRUE, patience);
  if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST) abandoned.clear();
  return abandoned.empty();
}

Context::Context(int index, Limits limits) {
  guarded("creating the device", [&] { impl_ = open_device(index, limits); });
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Context::~Context() {
  if (impl_->has_orphans || !impl_->may_destroy()) std::ignore = impl_.release();
}

const Capabilities& Context::capabilities() const { return impl_->setup.capabilities; }

bool Context::failed() const { return impl_->failed; }

void Context::give_up() { impl_->failed = true; }

int64_t Context::available_bytes() const {
  const VkPhysicalDeviceMemoryProperties* memory = nullptr;
  vmaGetMemoryProperties(impl_->allocator, &memory);
  // This makes the allocator ask the driver for a fresh budget.
  vmaSetCurrentFrameIndex(impl_->allocator, 0);
  std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> budgets{};
  vmaGetHeapBudgets(impl_->allocator, budgets.data());
  return over_usable_heaps(*memory, capabilities().device, [&](uint32_t heap) {
    const VmaBudget& budget = budgets[heap];
    const auto total = impl_->setup.memory_budget ? budget.budget : memory->memoryHeaps[heap].size;
    const auto spare = budget.statistics.blockBytes - budget.statistics.allocationBytes;
    return int64_t(total + spare) - int64_t(budget.usage);
  });
}

}  // namespace pumice::gpu
