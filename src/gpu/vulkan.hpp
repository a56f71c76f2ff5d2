#pragma once

// For this folder's .cpp files alone: it takes seconds to compile.
#define VULKAN_HPP_ENABLE_DYNAMIC_LOADER_TOOL 0
#define VULKAN_HPP_NO_CONSTRUCTORS
#define VULKAN_HPP_NO_SETTERS
#define VULKAN_HPP_NO_SMART_HANDLE
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR
#define VULKAN_HPP_NO_DEFAULT_DISPATCHER
#include "gpu/vma.hpp"

#include <atomic>
#include <functional>
#include <mutex>
#if __has_include(<format>)
// Vulkan-Hpp would print a number with std::format, which is large and needs a new C++ library.
#include <format>
#include <version>
#undef __cpp_lib_format
#endif
#include <vulkan/vulkan_raii.hpp>

#include "gpu/resources.hpp"
#include "ir/fail.hpp"

namespace pumice::gpu {

/// Made on first use and never destroyed.
struct Instance {
  explicit Instance(Limits limits);

  /// To be called whenever a driver may have registered exit handlers.
  void protect_from_forks() const;

  vk::raii::Context loader;
  /// The highest version of Vulkan that may be used through it.
  uint32_t version = 0;
  vk::raii::Instance handle = nullptr;
  vk::raii::DebugUtilsMessengerEXT messenger = nullptr;
  /// The usable ones.
  std::vector<vk::raii::PhysicalDevice> devices;
};

const Instance& instance(Limits limits);

/// Throws unless `result` is success.
void check(VkResult result, std::string_view doing);
/// Throws what the validation layer has reported since it was last asked, if anything.
void throw_validation_messages();

/// What a physical device has under some limits, and how to create a logical device on it.
struct DeviceSetup {
  Capabilities capabilities;
  uint32_t queue_family = 0;
  /// A family for copies alone, whose queues work beside the kernels. Up to two are used.
  uint32_t transfer_family = 0;
  uint32_t transfer_queues = 0;
  uint32_t timestamp_bits = 0;
  double timestamp_nanoseconds = 0;
  std::vector<const char*> extensions;
  bool memory_budget = false;
  bool pipeline_statistics = false;
  /// Otherwise there is only one.
  bool can_require_subgroup_size = false;
  /// A shader may write an image without naming its format. Only asked of an adopted device.
  bool writes_unnamed_formats = false;
};

inline bool shares_host_memory(const Device& device) {
  return device.kind == DeviceKind::software || device.kind == DeviceKind::integrated;
}

/// How much a model can have, given how much each heap has. A card uses its largest heap of its
/// own. An APU may call only 512 MB its own, and the rest of the same memory is as fast.
template <class BytesOf>
int64_t over_usable_heaps(const VkPhysicalDeviceMemoryProperties& memory, const Device& device,
                          const BytesOf& bytes_of) {
  int64_t total = 0;
  for (uint32_t heap = 0; heap < memory.memoryHeapCount; ++heap) {
    const int64_t bytes = std::max<int64_t>(0, bytes_of(heap));
    if (shares_host_memory(device)) {
      total += bytes;
    } else if ((memory.memoryHeaps[heap].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) {
      total = std::max(total, bytes);
    }
  }
  return total;
}

DeviceSetup survey(int index, Limits limits);

/// The structures that enable the features of a setup, linked from `first`.
struct FeatureChain {
  explicit FeatureChain(const DeviceSetup& setup);
  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;

  void* first = nullptr;
  vk::PhysicalDeviceShaderFloat16Int8Features types;
  vk::PhysicalDevice16BitStorageFeatures storage{.storageBuffer16BitAccess = true};
  vk::PhysicalDeviceShaderIntegerDotProductFeatures dots{.shaderIntegerDotProduct = true};
  vk::PhysicalDeviceSubgroupSizeControlFeatures subgroups{.subgroupSizeControl = true,
                                                          .computeFullSubgroups = true};
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR matrices{.cooperativeMatrix = true};
  vk::PhysicalDeviceVulkanMemoryModelFeatures memory_model{.vulkanMemoryModel = true,
                                                           .vulkanMemoryModelDeviceScope = true};
  vk::PhysicalDeviceShaderSubgroupExtendedTypesFeatures subgroup_types{
      .shaderSubgroupExtendedTypes = true};
  vk::PhysicalDeviceMaintenance4Features maintenance{.maintenance4 = true};
  vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{.pipelineExecutableInfo =
                                                                           true};
};

vk::raii::Device create_device(const vk::raii::PhysicalDevice& physical, const DeviceSetup& setup);
PipelineStatistics read_statistics(const vk::raii::Device& device, vk::Pipeline pipeline);

/// For buffers and images.
uint64_t new_id();

struct Context::Impl {
  explicit Impl(DeviceSetup setup) : setup(std::move(setup)) {}
  ~Impl();

  /// The last step of setting up, once there is a device.
  void create_allocator(const vk::raii::Instance& instance, PFN_vkGetInstanceProcAddr entry_point,
                        vk::PhysicalDevice physical);

  /// Marks the device as failed, with work that signals `fence` perhaps still running.
  void abandon(vk::Fence fence);
  bool may_destroy();

  DeviceSetup setup;
  vk::raii::Device device = nullptr;
  /// By `Queue`. They are all the same where the device has no others.
  std::array<vk::Queue, 3> queues;
  VmaAllocator allocator = nullptr;

  // Of an adopted device.
  std::function<void()> lock_queue;
  std::function<void()> unlock_queue;
  std::function<vk::FormatFeatureFlags(vk::Format)> format_features;

  /// Guards the queues and the abandoned fences.
  std::mutex mutex;
  std::vector<vk::Fence> abandoned;
  bool waited_for_abandoned = false;
  std::atomic<bool> failed = false;
  /// Some object was left alone, so the device must be too.
  std::atomic<bool> has_orphans = false;
};

struct Buffer::Impl {
  explicit Impl(Context::Impl& context) : allocator(context.allocator) {}
  ~Impl() {
    if (allocation != nullptr) vmaDestroyBuffer(allocator, buffer, allocation);
  }

  VmaAllocator allocator;
  VkBuffer buffer = VK_NULL_HANDLE;
  /// Null for the application's buffer, in which this one starts at `offset`.
  VmaAllocation allocation = nullptr;
  int64_t offset = 0;
};

struct TexelView::Impl {
  explicit Impl(Context::Impl& /*context*/) {}

  vk::raii::BufferView view = nullptr;
};

struct Image::Impl {
  explicit Impl(Context::Impl& context) : allocator(context.allocator) {}
  ~Impl() {
    view.clear();
    if (allocation != nullptr) vmaDestroyImage(allocator, image, allocation);
  }

  VmaAllocator allocator;
  VkImage image = VK_NULL_HANDLE;
  /// Null for the application's image.
  VmaAllocation allocation = nullptr;
  vk::raii::ImageView view = nullptr;
  vk::Format format = vk::Format::eUndefined;
  /// Between calls.
  vk::ImageLayout layout = vk::ImageLayout::eGeneral;
  uint64_t id = new_id();
};

struct Pipeline::Impl {
  explicit Impl(Context::Impl& /*context*/) {}

  std::vector<vk::DescriptorType> types;
  vk::raii::DescriptorSetLayout set_layout = nullptr;
  vk::raii::PipelineLayout layout = nullptr;
  vk::raii::Pipeline pipeline = nullptr;
  PipelineStatistics statistics;
};

constexpr vk::ImageSubresourceRange whole_image{vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1};

/// Runs `action`, turning what Vulkan reports into a DeviceError that says what was being done.
template <class Action>
void guarded(std::string_view doing, Action&& action) {
  try {
    action();
  } catch (const vk::SystemError& error) {
    check(VkResult(error.code().value()), doing);
    throw DeviceError(error.what());
  }
  throw_validation_messages();
}

template <class Impl>
Handle<Impl> make_handle(const std::shared_ptr<Context>& context) {
  refuse_after_fork();
  return Handle<Impl>(new Impl(context->impl()), [context](Impl* impl) {
    if (context->impl().may_destroy()) {
      delete impl;
    } else {
      context->impl().has_orphans = true;
    }
  });
}

}  // namespace pumice::gpu
