// What a physical device is, and what its limits are.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "gpu/probe.hpp"
#include "platform/system.hpp"

namespace pumice::gpu {
namespace {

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

Vendor vendor_of(uint32_t pci_id) {
  switch (pci_id) {
    case 0x1002:
      return Vendor::amd;
    case 0x106b:
      return Vendor::apple;
    case 0x13b5:
      return Vendor::arm;
    case 0x1010:
      return Vendor::imagination;
    case 0x8086:
      return Vendor::intel;
    case 0x10de:
      return Vendor::nvidia;
    case 0x5143:
      return Vendor::qualcomm;
    default:
      return Vendor::other;
  }
}

Vendor vendor_of(const Probe& probe) {
  // Mesa's driver for Apple's GPUs gives Mesa as their vendor.
  const bool honeykrisp = probe.version >= vk::ApiVersion12 &&
                          probe.properties<vk::PhysicalDeviceDriverProperties>().driverID ==
                              vk::DriverId::eMesaHoneykrisp;
  return honeykrisp ? Vendor::apple : vendor_of(probe.core.vendorID);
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
  device.memory_bytes = over_usable_heaps(
      memory, device, [&](uint32_t heap) { return memory.memoryHeaps[heap].size; });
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
  target.vendor = vendor_of(probe);
  target.compute_units = std::max(1, compute_units(probe));
  target.max_invocations =
      at_most(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  target.shared_bytes = at_most(limits.maxComputeSharedMemorySize, 1 << 20);
  target.max_groups = std::ranges::min(limits.maxComputeWorkGroupCount);
  // Together these stay under the 128 resources per shader that every device has.
  // Metal's 31 buffers include the uniforms, the push constants and two of MoltenVK's own.
  target.storage_buffers =
      at_most(limits.maxPerStageDescriptorStorageBuffers, probe.has(portability_subset) ? 27 : 64);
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

void find_extras(const Probe& probe, DeviceSetup& setup) {
  setup.memory_budget = probe.may_use(vk::EXTMemoryBudgetExtensionName);
  if (setup.memory_budget) setup.extensions.push_back(vk::EXTMemoryBudgetExtensionName);
  setup.pipeline_statistics =
      probe.may_use(vk::KHRPipelineExecutablePropertiesExtensionName) &&
      probe.allows(&Enabled::statistics) &&
      probe.features<vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR>()
          .pipelineExecutableInfo;
  if (setup.pipeline_statistics) {
    setup.extensions.push_back(vk::KHRPipelineExecutablePropertiesExtensionName);
  }
}

void choose_queue(const Probe& probe, DeviceSetup& setup) {
  const auto families = probe.device.getQueueFamilyProperties();
  // Work on the graphics queue makes the desktop wait. Profiles and tuning need timestamps.
  const auto merit = [](const vk::QueueFamilyProperties& family) {
    return std::tuple(bool(family.queueFlags & vk::QueueFlagBits::eCompute),
                      family.timestampValidBits > 0,
                      !(family.queueFlags & vk::QueueFlagBits::eGraphics));
  };
  const auto family = std::ranges::max_element(families, {}, merit);
  use_family(probe, uint32_t(family - families.begin()), setup);
}

/// The copy engines of a card, which move data across the bus while its kernels run.
void choose_transfer_queues(const Probe& probe, DeviceSetup& setup) {
  using Flag = vk::QueueFlagBits;
  const auto families = probe.device.getQueueFamilyProperties();
  const auto family = std::ranges::find_if(families, [](const vk::QueueFamilyProperties& one) {
    return (one.queueFlags & ~vk::QueueFlags(Flag::eSparseBinding)) == Flag::eTransfer;
  });
  if (family == families.end()) return;
  setup.transfer_family = uint32_t(family - families.begin());
  setup.transfer_queues = std::min(family->queueCount, 2U);
}

}  // namespace

void use_family(const Probe& probe, uint32_t family, DeviceSetup& setup) {
  setup.queue_family = family;
  setup.timestamp_bits = probe.device.getQueueFamilyProperties().at(family).timestampValidBits;
  setup.timestamp_nanoseconds = probe.core.limits.timestampPeriod;
}

DeviceSetup survey(const Probe& probe, int index, Limits limits) {
  DeviceSetup setup;
  Capabilities& capabilities = setup.capabilities;
  capabilities.device = describe(probe, index);
  capabilities.allocation_bytes = allocation_bytes(probe);
  capabilities.target.software = capabilities.device.kind == DeviceKind::software;
  // A device that has this extension may not be used without it.
  if (probe.has(portability_subset)) setup.extensions.push_back(portability_subset);

  if (limits == Limits::device) {
    read_limits(probe, capabilities);
    find_features(probe, setup);
    find_extras(probe, setup);
    capabilities.device.tier = capabilities.target.tier();
    capabilities.unified = shares_host_memory(capabilities.device);
  }
  // For tests: small tensors then take the paths of those beyond one binding.
  if (platform::environment_flag("PUMICE_TINY_BINDINGS")) capabilities.target.binding_bytes = 4096;
  capabilities.identity =
      fmt::format("{:x} {:x} {:x} {:02x} {} {}", probe.core.vendorID, probe.core.deviceID,
                  probe.core.driverVersion, fmt::join(probe.core.pipelineCacheUUID, ""),
                  capabilities.target.features.bits, capabilities.target.subgroup_size);
  return setup;
}

DeviceSetup survey(int index, Limits limits) {
  const Instance& vulkan = instance(limits);
  if (index < 0 || size_t(index) >= vulkan.devices.size()) {
    fail<InputError>("there is no device {}", index);
  }
  const Probe probe(vulkan.devices[index], vulkan.version);
  DeviceSetup setup = survey(probe, index, limits);
  choose_queue(probe, setup);
  if (limits == Limits::device && !setup.capabilities.unified) choose_transfer_queues(probe, setup);
  return setup;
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
