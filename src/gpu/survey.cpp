#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <set>

#include "gpu/vulkan.hpp"
#include "platform/system.hpp"

namespace pumice::gpu {
namespace {

/// Asks a physical device about what the version in use and its extensions define.
class Probe {
 public:
  Probe(const vk::raii::PhysicalDevice& device, uint32_t instance_version)
      : device(device),
        core(device.getProperties()),
        version(std::min(core.apiVersion, instance_version)) {
    for (const auto& extension : device.enumerateDeviceExtensionProperties(nullptr)) {
      extensions_.insert(extension.extensionName.data());
    }
  }

  bool has(const char* extension) const { return extensions_.contains(extension); }

  template <class Properties>
  Properties properties() const {
    return device.getProperties2<vk::PhysicalDeviceProperties2, Properties>()
        .template get<Properties>();
  }

  template <class Features>
  Features features() const {
    return device.getFeatures2<vk::PhysicalDeviceFeatures2, Features>().template get<Features>();
  }

  const vk::raii::PhysicalDevice& device;
  vk::PhysicalDeviceProperties core;
  uint32_t version;

 private:
  std::set<std::string> extensions_;
};

DeviceKind kind_of(vk::PhysicalDeviceType type) {
  switch (type) {
    case vk::PhysicalDeviceType::eDiscreteGpu:
      return DeviceKind::discrete;
    case vk::PhysicalDeviceType::eIntegratedGpu:
      return DeviceKind::integrated;
    case vk::PhysicalDeviceType::eCpu:
      return DeviceKind::software;
    default:
      return DeviceKind::other;
  }
}

std::string version_text(uint32_t version) {
  return fmt::format("{}.{}.{}", vk::apiVersionMajor(version), vk::apiVersionMinor(version),
                     vk::apiVersionPatch(version));
}

Device describe(const Probe& probe, int index) {
  Device device{.index = index,
                .name = probe.core.deviceName.data(),
                .kind = kind_of(probe.core.deviceType),
                .driver = version_text(probe.core.driverVersion),
                .vulkan_version = version_text(probe.core.apiVersion)};
  if (probe.version >= vk::ApiVersion12 || probe.has(vk::KHRDriverPropertiesExtensionName)) {
    const auto driver = probe.properties<vk::PhysicalDeviceDriverProperties>();
    device.driver = fmt::format("{} {}", driver.driverName.data(), driver.driverInfo.data());
  }
  const auto memory = probe.device.getMemoryProperties();
  for (const auto& heap : std::span(memory.memoryHeaps.data(), memory.memoryHeapCount)) {
    if (heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal) {
      device.memory_bytes = std::max(device.memory_bytes, int64_t(heap.size));
    }
  }
  return device;
}

int compute_units(const Probe& probe) {
  if (probe.has(vk::NVShaderSmBuiltinsExtensionName)) {
    return int(probe.properties<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>().shaderSMCount);
  }
  if (probe.has(vk::AMDShaderCorePropertiesExtensionName)) {
    const auto core = probe.properties<vk::PhysicalDeviceShaderCorePropertiesAMD>();
    return int(core.shaderEngineCount * core.shaderArraysPerEngineCount *
               core.computeUnitsPerShaderArray);
  }
  return probe.core.deviceType == vk::PhysicalDeviceType::eDiscreteGpu ? 32 : 8;
}

int64_t allocation_bytes(const Probe& probe) {
  // Some drivers say "no limit" with the largest unsigned number.
  uint64_t bytes = std::min<uint64_t>(
      probe.properties<vk::PhysicalDeviceMaintenance3Properties>().maxMemoryAllocationSize,
      uint64_t{1} << 40);
  if (probe.version >= vk::ApiVersion13) {
    bytes = std::min<uint64_t>(
        bytes, probe.properties<vk::PhysicalDeviceMaintenance4Properties>().maxBufferSize);
  }
  return int64_t(bytes / 256 * 256);
}

int at_most(uint64_t value, uint64_t most) { return int(std::min(value, most)); }

void read_limits(const Probe& probe, Capabilities& capabilities) {
  const vk::PhysicalDeviceLimits& limits = probe.core.limits;
  Target& target = capabilities.target;
  target.compute_units = std::max(1, compute_units(probe));
  target.max_invocations =
      at_most(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  target.shared_bytes = at_most(limits.maxComputeSharedMemorySize, 1 << 20);
  target.max_groups = std::ranges::min(limits.maxComputeWorkGroupCount);
  // Together these stay under the 128 resources per shader that every device has.
  target.storage_buffers = at_most(limits.maxPerStageDescriptorStorageBuffers, 64);
  target.storage_images = at_most(limits.maxPerStageDescriptorStorageImages, 16);
  target.sampled_images = at_most(limits.maxPerStageDescriptorSampledImages, 32);
  target.push_constant_bytes = at_most(limits.maxPushConstantsSize, 4096);
  target.uniform_bytes = at_most(limits.maxUniformBufferRange, 65536);
  target.binding_bytes =
      std::min<int64_t>(limits.maxStorageBufferRange / 256 * 256, capabilities.allocation_bytes);
  target.offset_alignment =
      int(std::max({vk::DeviceSize{16}, limits.minStorageBufferOffsetAlignment,
                    limits.minUniformBufferOffsetAlignment}));
  target.texture_size = int(std::bit_floor(std::min(limits.maxImageDimension2D, 1U << 15)));
}

bool offer_subgroups(const Probe& probe, Offer& offer) {
  using Feature = vk::SubgroupFeatureFlagBits;
  const auto needed = Feature::eBasic | Feature::eShuffle;
  const auto subgroup = probe.properties<vk::PhysicalDeviceSubgroupProperties>();
  if (!(subgroup.supportedStages & vk::ShaderStageFlagBits::eCompute) ||
      (subgroup.supportedOperations & needed) != needed) {
    return false;
  }
  // Without size control, a shader may get another size than reported, or idle lanes.
  const bool in_core = probe.version >= vk::ApiVersion13;
  if (!in_core && !probe.has(vk::EXTSubgroupSizeControlExtensionName)) return false;
  const auto features = probe.features<vk::PhysicalDeviceSubgroupSizeControlFeatures>();
  const auto sizes = probe.properties<vk::PhysicalDeviceSubgroupSizeControlProperties>();
  const bool can_require =
      bool(sizes.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute);
  if (!features.subgroupSizeControl || !features.computeFullSubgroups ||
      (!can_require && sizes.minSubgroupSize != sizes.maxSubgroupSize)) {
    return false;
  }
  const uint32_t size = std::clamp(32U, sizes.minSubgroupSize, sizes.maxSubgroupSize);
  const uint64_t invocations = uint64_t{size} * sizes.maxComputeWorkgroupSubgroups;
  if (size < 4 || (can_require && invocations < 128)) return false;

  Target& target = offer.capabilities.target;
  target.subgroup_size = int(size);
  if (can_require) target.max_invocations = at_most(invocations, target.max_invocations);
  offer.require_subgroup_size = can_require;
  if (!in_core) offer.extensions.push_back(vk::EXTSubgroupSizeControlExtensionName);
  return true;
}

template <class Properties>
bool sums_halves_in_fp32(const Properties& matrix, vk::ScopeKHR scope) {
  using Type = vk::ComponentTypeKHR;
  return matrix.scope == scope && matrix.AType == Type::eFloat16 &&
         matrix.BType == Type::eFloat16 && matrix.CType == Type::eFloat32 &&
         matrix.ResultType == Type::eFloat32 && !matrix.saturatingAccumulation;
}

// Users report that Intel's are slower than plain arithmetic before Xe2, which is the first to have
// no subgroups of 8.
bool has_slow_matrices(const Probe& probe) {
  constexpr uint32_t intel = 0x8086;
  return probe.core.vendorID == intel &&
         probe.properties<vk::PhysicalDeviceSubgroupSizeControlProperties>().minSubgroupSize < 16;
}

bool offer_matrices(const Probe& probe, Offer& offer) {
  if (probe.version < vk::ApiVersion13 || !probe.has(vk::KHRCooperativeMatrixExtensionName) ||
      has_slow_matrices(probe)) {
    return false;
  }
  const auto core = probe.features<vk::PhysicalDeviceVulkan12Features>();
  if (!core.shaderFloat16 || !core.vulkanMemoryModel || !core.vulkanMemoryModelDeviceScope ||
      !core.shaderSubgroupExtendedTypes ||
      !probe.features<vk::PhysicalDevice16BitStorageFeatures>().storageBuffer16BitAccess ||
      !probe.features<vk::PhysicalDeviceMaintenance4Features>().maintenance4 ||
      !probe.features<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperativeMatrix) {
    return false;
  }
  auto& shapes = offer.capabilities.target.matrix_shapes;
  for (const auto& matrix : probe.device.getCooperativeMatrixPropertiesKHR()) {
    if (sums_halves_in_fp32(matrix, vk::ScopeKHR::eSubgroup)) {
      shapes.push_back({int(matrix.MSize), int(matrix.NSize), int(matrix.KSize)});
    }
  }
  if (shapes.empty()) return false;
  offer.extensions.push_back(vk::KHRCooperativeMatrixExtensionName);
  return true;
}

// No kernel uses them, so they are only reported and never enabled.
bool has_matrices2(const Probe& probe) {
  if (!probe.has(vk::NVCooperativeMatrix2ExtensionName)) return false;
  const auto features = probe.features<vk::PhysicalDeviceCooperativeMatrix2FeaturesNV>();
  if (!features.cooperativeMatrixWorkgroupScope || !features.cooperativeMatrixFlexibleDimensions ||
      !features.cooperativeMatrixReductions || !features.cooperativeMatrixConversions ||
      !features.cooperativeMatrixPerElementOperations ||
      !features.cooperativeMatrixTensorAddressing || !features.cooperativeMatrixBlockLoads ||
      !probe.features<vk::PhysicalDeviceVulkan12Features>().bufferDeviceAddress) {
    return false;
  }
  const auto matrices = probe.device.getCooperativeMatrixFlexibleDimensionsPropertiesNV();
  for (const uint32_t invocations : {128, 256}) {
    const auto serves = [&](const auto& matrix) {
      return sums_halves_in_fp32(matrix, vk::ScopeKHR::eWorkgroup) &&
             matrix.workgroupInvocations == invocations;
    };
    if (std::ranges::none_of(matrices, serves)) return false;
  }
  return true;
}

Tier offer_tiers(const Probe& probe, Offer& offer) {
  if (!offer_subgroups(probe, offer)) return Tier::baseline;
  if (!offer_matrices(probe, offer)) return Tier::subgroup;
  return has_matrices2(probe) ? Tier::matrix2 : Tier::matrix;
}

void choose_queue(const Probe& probe, Offer& offer) {
  const auto families = probe.device.getQueueFamilyProperties();
  const auto family = std::ranges::find_if(
      families, [](const auto& one) { return bool(one.queueFlags & vk::QueueFlagBits::eCompute); });
  offer.queue_family = uint32_t(family - families.begin());
  offer.timestamp_bits = family->timestampValidBits;
  offer.timestamp_nanoseconds = probe.core.limits.timestampPeriod;
}

}  // namespace

Offer survey(int index, Limits limits) {
  const Instance& vulkan = instance(limits);
  if (index < 0 || size_t(index) >= vulkan.devices.size()) {
    fail<InputError>("there is no device {}", index);
  }
  const Probe probe(vulkan.devices[index], vulkan.version);
  Offer offer;
  Capabilities& capabilities = offer.capabilities;
  capabilities.device = describe(probe, index);
  capabilities.allocation_bytes = allocation_bytes(probe);
  capabilities.target.software = capabilities.device.kind == DeviceKind::software;
  choose_queue(probe, offer);
  // A device that has this extension may not be used without it.
  constexpr const char* portability = "VK_KHR_portability_subset";
  if (probe.has(portability)) offer.extensions.push_back(portability);

  if (limits == Limits::device) {
    read_limits(probe, capabilities);
    capabilities.device.tier = offer_tiers(probe, offer);
    capabilities.target.tier = std::min(capabilities.device.tier, Tier::matrix);
    capabilities.unified =
        capabilities.target.software || capabilities.device.kind == DeviceKind::integrated;
    offer.memory_budget = probe.has(vk::EXTMemoryBudgetExtensionName);
    if (offer.memory_budget) offer.extensions.push_back(vk::EXTMemoryBudgetExtensionName);
  }
  // For tests: small tensors then take the paths of those beyond one binding.
  if (platform::environment_flag("PUMICE_TINY_BINDINGS")) capabilities.target.binding_bytes = 4096;
  capabilities.identity =
      fmt::format("{:x} {:x} {:x} {:02x} {} {}", probe.core.vendorID, probe.core.deviceID,
                  probe.core.driverVersion, fmt::join(probe.core.pipelineCacheUUID, ""),
                  int(capabilities.target.tier), capabilities.target.subgroup_size);
  return offer;
}

std::vector<Device> list_devices() {
  std::vector<Device> devices;
  guarded("listing devices", [&] {
    for (size_t index = 0; index < instance(Limits::device).devices.size(); ++index) {
      devices.push_back(survey(int(index), Limits::device).capabilities.device);
    }
  });
  return devices;
}

}  // namespace pumice::gpu
