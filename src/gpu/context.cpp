#include <array>
#include <cstdlib>

#include "gpu/vulkan.hpp"
#include "platform/fork.hpp"

namespace pumice::gpu {
namespace {

// Drivers tear themselves down in exit handlers, and some crash if they are used after that.
std::atomic<bool> exiting = false;

}  // namespace

Context::Impl::Impl(int index, Limits limits) : setup(survey(index, limits)) {
  const Instance& vulkan = instance(limits);
  const vk::raii::PhysicalDevice& physical = vulkan.devices[index];
  device = create_device(physical, setup);
  queue = device.getQueue(setup.queue_family, 0);

  const VmaVulkanFunctions functions{
      .vkGetInstanceProcAddr = vulkan.loader.getDispatcher()->vkGetInstanceProcAddr,
      .vkGetDeviceProcAddr = vulkan.handle.getDispatcher()->vkGetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{
      .flags = setup.memory_budget ? uint32_t{VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT} : 0,
      .physicalDevice = VkPhysicalDevice(*physical),
      .device = VkDevice(*device),
      // A quarter of the default, as the unused part of a block is a large share of a small model.
      .preferredLargeHeapBlockSize = 64 << 20,
      .pVulkanFunctions = &functions,
      .instance = VkInstance(*vulkan.handle),
      .vulkanApiVersion = VK_API_VERSION_1_1};
  check(vmaCreateAllocator(&info, &allocator), "creating the allocator");
  // Handlers run in reverse, so this one precedes those that the driver has just registered.
  std::atexit([] { exiting = true; });
  vulkan.protect_from_forks();
}

Context::Impl::~Impl() { vmaDestroyAllocator(allocator); }

void Context::Impl::abandon(vk::Fence fence) {
  const std::scoped_lock lock(mutex);
  failed = true;
  abandoned.push_back(fence);
}

bool Context::Impl::may_destroy() {
  if (exiting || platform::forked_since_first_asked()) return false;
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
  guarded("creating the device", [&] { impl_ = std::make_unique<Impl>(index, limits); });
}

Context::~Context() {
  if (impl_->has_orphans || !impl_->may_destroy()) std::ignore = impl_.release();
}

const Capabilities& Context::capabilities() const { return impl_->setup.capabilities; }

bool Context::failed() const { return impl_->failed; }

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
