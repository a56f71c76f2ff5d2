// Devices that are not at hand, mocked by changing what the real driver reports.

#include <gmock/gmock.h>

#include <cstring>

#include "faulty_vulkan.hpp"
#include "gpu/commands.hpp"
#include "pumice/model.hpp"

namespace pumice {
namespace {

using testing::HasSubstr;

/// The device that the tests use, whatever it is then made to look like.
int device_index() {
  static const int index = Device::select().index;
  return index;
}

gpu::Capabilities capabilities_now() {
  return gpu::Context(device_index(), Limits::device).capabilities();
}

/// The structure of this type in a chain, if there is one.
template <class Structure>
Structure* in_chain(void* chain, VkStructureType type) {
  auto* next = static_cast<VkBaseOutStructure*>(chain);
  while (next != nullptr && next->sType != type) next = next->pNext;
  return reinterpret_cast<Structure*>(next);
}

auto without_extension(std::string_view hidden) {
  return [hidden](auto real, VkPhysicalDevice device, const char* layer, uint32_t* count,
                  VkExtensionProperties* extensions) {
    const VkResult result = real(device, layer, count, extensions);
    for (auto& extension : std::span(extensions, extensions != nullptr ? *count : 0)) {
      if (hidden == extension.extensionName) extension.extensionName[0] = '_';
    }
    return result;
  };
}

TEST(OtherDevices, ADriverUpdateChangesTheKeyOfCachedPipelines) {
  const std::string before = capabilities_now().identity;
  EXPECT_EQ(capabilities_now().identity, before);
  OVERRIDE(vkGetPhysicalDeviceProperties, [](auto real, auto device, auto* properties) {
    real(device, properties);
    ++properties->driverVersion;
  });
  EXPECT_NE(capabilities_now().identity, before);
}

TEST(OtherDevices, Fp16ArithmeticDoesNotDependOnMatrices) {
  if (!capabilities_now().target.has(Feature::fp16_arithmetic)) GTEST_SKIP();
  OVERRIDE(vkEnumerateDeviceExtensionProperties, without_extension("VK_KHR_cooperative_matrix"));
  bool is_enabled = false;
  OVERRIDE(vkCreateDevice, [&](auto real, auto physical, auto* info, auto... rest) {
    const auto* types = in_chain<VkPhysicalDeviceShaderFloat16Int8Features>(
        const_cast<void*>(info->pNext),
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES);
    is_enabled = types != nullptr && types->shaderFloat16;
    return real(physical, info, rest...);
  });
  const Target target = capabilities_now().target;
  EXPECT_FALSE(target.has(Feature::matrices));
  EXPECT_TRUE(target.has(Feature::fp16_arithmetic) && is_enabled);
}

TEST(OtherDevices, OlderIntelCardsGoWithoutCooperativeMatrices) {
  const Target target = capabilities_now().target;
  if (target.tier() != Tier::matrix || target.min_subgroup_size != 8) GTEST_SKIP();
  OVERRIDE(vkGetPhysicalDeviceProperties, [](auto real, auto device, auto* properties) {
    real(device, properties);
    properties->vendorID = 0x8086;
  });
  EXPECT_EQ(capabilities_now().target.tier(), Tier::subgroup);
}

Tier tier_on_amd(VkDriverId id, bool is_rdna3) {
  OVERRIDE(vkGetPhysicalDeviceProperties2, [&](auto real, auto device, auto* properties) {
    real(device, properties);
    if (auto* driver = in_chain<VkPhysicalDeviceDriverProperties>(
            properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)) {
      driver->driverID = id;
    }
    if (auto* dots = in_chain<VkPhysicalDeviceShaderIntegerDotProductProperties>(
            properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)) {
      dots->integerDotProduct4x8BitPackedMixedSignednessAccelerated = is_rdna3;
    }
  });
  return capabilities_now().device.tier;
}

TEST(OtherDevices, AmdsEmulatedMatricesAreNotUsed) {
  if (capabilities_now().device.tier != Tier::matrix) GTEST_SKIP();
  for (const VkDriverId id : {VK_DRIVER_ID_AMD_PROPRIETARY, VK_DRIVER_ID_AMD_OPEN_SOURCE}) {
    EXPECT_EQ(tier_on_amd(id, false), Tier::subgroup);
    EXPECT_EQ(tier_on_amd(id, true), Tier::matrix);
  }
  EXPECT_EQ(tier_on_amd(VK_DRIVER_ID_MESA_RADV, false), Tier::matrix);
}

/// Which of these families Pumice asks for. It gets the real first one.
uint32_t family_taken_of(const std::vector<VkQueueFamilyProperties>& families) {
  device_index();
  OVERRIDE(vkGetPhysicalDeviceQueueFamilyProperties, [&](auto, auto, auto* count, auto* out) {
    *count = uint32_t(families.size());
    if (out != nullptr) std::ranges::copy(families, out);
  });
  uint32_t taken = 0;
  OVERRIDE(vkCreateDevice, [&](auto real, auto physical, auto* info, auto... rest) {
    VkDeviceQueueCreateInfo queue = *info->pQueueCreateInfos;
    taken = std::exchange(queue.queueFamilyIndex, 0);
    VkDeviceCreateInfo changed = *info;
    changed.pQueueCreateInfos = &queue;
    changed.queueCreateInfoCount = 1;
    return real(physical, &changed, rest...);
  });
  OVERRIDE(vkGetDeviceQueue, [&](auto real, auto device, uint32_t family, auto... rest) {
    // A card's transfer queues are opened too.
    if ((families.at(family).queueFlags & VK_QUEUE_COMPUTE_BIT) != 0) {
      EXPECT_EQ(family, taken);
    }
    real(device, 0, rest...);
  });
  capabilities_now();
  return taken;
}

TEST(OtherDevices, AComputeOnlyQueueIsPreferredIfItHasTimestamps) {
  const VkQueueFamilyProperties universal{VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT, 1, 64};
  const VkQueueFamilyProperties transfer{VK_QUEUE_TRANSFER_BIT, 1, 64};
  EXPECT_EQ(family_taken_of({universal, transfer, {VK_QUEUE_COMPUTE_BIT, 1, 64}}), 2);
  EXPECT_EQ(family_taken_of({universal, {VK_QUEUE_COMPUTE_BIT, 1, 0}}), 0);
  EXPECT_EQ(family_taken_of({transfer, universal}), 1);
}

TEST(OtherDevices, ACardsTransferQueuesAreOpenedBesideTheOneThatComputes) {
  device_index();
  OVERRIDE(vkGetPhysicalDeviceProperties, [](auto real, auto device, auto* properties) {
    real(device, properties);
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  });
  const std::array<VkQueueFamilyProperties, 3> families{
      {{VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT, 1, 64},
       {VK_QUEUE_TRANSFER_BIT | VK_QUEUE_VIDEO_DECODE_BIT_KHR, 1, 64},
       {VK_QUEUE_TRANSFER_BIT | VK_QUEUE_SPARSE_BINDING_BIT, 3, 64}}};
  OVERRIDE(vkGetPhysicalDeviceQueueFamilyProperties, [&](auto, auto, auto* count, auto* out) {
    *count = uint32_t(families.size());
    if (out != nullptr) std::ranges::copy(families, out);
  });
  using Pairs = std::vector<std::pair<uint32_t, uint32_t>>;
  Pairs created;
  OVERRIDE(vkCreateDevice, [&](auto real, auto physical, auto* info, auto... rest) {
    for (const auto& queues : std::span(info->pQueueCreateInfos, info->queueCreateInfoCount)) {
      created.emplace_back(queues.queueFamilyIndex, queues.queueCount);
    }
    VkDeviceCreateInfo changed = *info;
    changed.queueCreateInfoCount = 1;
    return real(physical, &changed, rest...);
  });
  Pairs taken;
  OVERRIDE(vkGetDeviceQueue,
           [&](auto real, auto device, uint32_t family, uint32_t index, auto* queue) {
             taken.emplace_back(family, index);
             real(device, 0, 0, queue);
           });
  capabilities_now();
  EXPECT_EQ(created, (Pairs{{0, 1}, {2, 2}}));
  EXPECT_EQ(taken, (Pairs{{0, 0}, {2, 0}, {2, 1}}));
}

constexpr int64_t own_heap = 16 << 20;
constexpr int64_t host_heap = 1 << 30;

/// Runs `use` on a device with a small heap of its own and a large one of the host's.
void with_two_heaps(VkPhysicalDeviceType type,
                    const std::function<void(const std::shared_ptr<gpu::Context>&)>& use) {
  OVERRIDE(vkEnumerateDeviceExtensionProperties, without_extension("VK_EXT_memory_budget"));
  OVERRIDE(vkGetPhysicalDeviceProperties, [&](auto real, auto device, auto* properties) {
    real(device, properties);
    properties->deviceType = type;
  });
  OVERRIDE(vkGetPhysicalDeviceMemoryProperties, [](auto, auto, auto* memory) {
    constexpr VkFlags visible =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    *memory = {.memoryTypeCount = 2,
               .memoryTypes = {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}, {visible, 1}},
               .memoryHeapCount = 2,
               .memoryHeaps = {{own_heap, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {host_heap, 0}}};
  });
  OVERRIDE(vkGetBufferMemoryRequirements2, [](auto real, auto device, auto* info, auto* needed) {
    real(device, info, needed);
    needed->memoryRequirements.memoryTypeBits = 0b11;
  });
  int64_t used = 0;
  OVERRIDE(vkAllocateMemory, [&](auto real, auto device, auto* info, auto... rest) {
    VkMemoryAllocateInfo changed = *info;
    if (std::exchange(changed.memoryTypeIndex, 0) == 0) {
      if (used + int64_t(info->allocationSize) > own_heap) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
      used += int64_t(info->allocationSize);
    }
    return real(device, &changed, rest...);
  });
  use(std::make_shared<gpu::Context>(device_index(), Limits::device));
}

TEST(OtherDevices, AnApuUsesTheHostsHeapTooAndACardDoesNot) {
  // All that is mocked lies in the first type of memory, which only a CPU's driver has for all.
  if (!capabilities_now().target.software) GTEST_SKIP();
  const auto fill = [](const std::shared_ptr<gpu::Context>& context) {
    std::vector<gpu::Buffer> buffers;
    for (int i = 0; i < 4; ++i) buffers.emplace_back(context, own_heap / 2, gpu::Memory::device);
  };
  with_two_heaps(VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, [&](const auto& context) {
    EXPECT_EQ(context->capabilities().device.memory_bytes, own_heap + host_heap);
    EXPECT_EQ(context->available_bytes(), own_heap + host_heap);
    EXPECT_NO_THROW(fill(context));
  });
  with_two_heaps(VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, [&](const auto& context) {
    EXPECT_EQ(context->available_bytes(), own_heap);
    EXPECT_THROW(fill(context), DeviceError);
  });
}

/// Does as `list`, with one more extension at the end.
template <class List>
VkResult list_with(const char* name, List list, uint32_t* count, VkExtensionProperties* out) {
  const VkResult result = list(count, out);
  if (out != nullptr) std::strcpy(out[*count].extensionName, name);
  ++*count;
  return result;
}

TEST(OtherDevices, MoltenVkGetsNoMoreThanMetalHas) {
  const char* subset = "VK_KHR_portability_subset";
  device_index();
  OVERRIDE(vkEnumerateDeviceExtensionProperties,
           [&](auto real, auto device, auto* layer, auto* count, auto* out) {
             return list_with(subset, std::bind_front(real, device, layer), count, out);
           });
  size_t times_enabled = 0;
  OVERRIDE(vkCreateDevice, [&](auto real, auto physical, auto* info, auto... rest) {
    std::vector names(info->ppEnabledExtensionNames,
                      info->ppEnabledExtensionNames + info->enabledExtensionCount);
    times_enabled = std::erase(names, std::string_view(subset));
    VkDeviceCreateInfo without = *info;
    without.enabledExtensionCount = uint32_t(names.size());
    without.ppEnabledExtensionNames = names.data();
    return real(physical, &without, rest...);
  });
  const Target target = capabilities_now().target;
  EXPECT_EQ(times_enabled, 1U);
  EXPECT_LE(target.storage_buffers, 27);
  EXPECT_FALSE(target.has(Feature::matrices));
}

TEST(OtherDevices, MoltenVkIsAskedForExactMath) {
  if (faulty_vulkan::ran_in_a_new_process()) return;
  OVERRIDE(vkEnumerateInstanceExtensionProperties,
           [](auto real, auto* layer, auto* count, auto* out) {
             return list_with("VK_EXT_layer_settings", std::bind_front(real, layer), count, out);
           });
  std::map<std::string, int32_t> asked;
  OVERRIDE(vkCreateInstance, [&](auto, const VkInstanceCreateInfo* info, auto...) {
    const auto* all = in_chain<VkLayerSettingsCreateInfoEXT>(
        const_cast<void*>(info->pNext), VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT);
    for (uint32_t i = 0; all != nullptr && i < all->settingCount; ++i) {
      const VkLayerSettingEXT& one = all->pSettings[i];
      if (std::string_view(one.pLayerName) != "MoltenVK") continue;
      asked[one.pSettingName] = *static_cast<const int32_t*>(one.pValues);
    }
    return VK_ERROR_INCOMPATIBLE_DRIVER;
  });
  EXPECT_THROW(Device::select(), DeviceError);
  EXPECT_THAT(asked, testing::ElementsAre(testing::Pair("MVK_CONFIG_FAST_MATH_ENABLED", 0)));
}

TEST(OtherDevices, OneWithoutMemoryTypesIsAnError) {
  if (faulty_vulkan::ran_in_a_new_process()) return;
  OVERRIDE(vkGetPhysicalDeviceMemoryProperties, [](auto, auto, auto* memory) { *memory = {}; });
  EXPECT_THAT([] { Model::load(PUMICE_TEST_DATA "/torch_2_11.pt2"); },
              testing::ThrowsMessage<DeviceError>(HasSubstr("a compute queue and memory")));
}

}  // namespace
}  // namespace pumice
