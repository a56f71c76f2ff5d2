// The optional features: one query for each, and the logical device that has them enabled.
#include <algorithm>
#include <optional>

#include "gpu/probe.hpp"

namespace pumice::gpu {
namespace {

/// An extension, and the version of Vulkan that took it into the core.
struct Promoted {
  const char* name;
  uint32_t version;
};

constexpr Promoted small_types{vk::KHRShaderFloat16Int8ExtensionName, vk::ApiVersion12};
constexpr Promoted float_controls{vk::KHRShaderFloatControlsExtensionName, vk::ApiVersion12};
constexpr Promoted integer_dots{vk::KHRShaderIntegerDotProductExtensionName, vk::ApiVersion13};
constexpr Promoted size_control{vk::EXTSubgroupSizeControlExtensionName, vk::ApiVersion13};

/// Says whether the device has it, and if so sees to it that it is enabled.
bool use(const Promoted& extension, const Probe& probe, DeviceSetup& setup) {
  if (probe.version >= extension.version) return true;
  if (!probe.may_use(extension.name)) return false;
  setup.extensions.push_back(extension.name);
  return true;
}

void note(Feature feature, bool present, DeviceSetup& setup) {
  if (present) setup.capabilities.target.features.add(feature);
}

void find_small_types(const Probe& probe, DeviceSetup& setup) {
  note(Feature::storage_16bit,
       probe.features<vk::PhysicalDevice16BitStorageFeatures>().storageBuffer16BitAccess &&
           probe.allows(&Enabled::storage_16bit),
       setup);
  if (!use(small_types, probe, setup)) return;
  const auto types = probe.features<vk::PhysicalDeviceShaderFloat16Int8Features>();
  note(Feature::fp16_arithmetic, types.shaderFloat16 && probe.allows(&Enabled::fp16), setup);
  note(Feature::int8_arithmetic, types.shaderInt8 && probe.allows(&Enabled::int8), setup);
}

void find_float_controls(const Probe& probe, DeviceSetup& setup) {
  if (!use(float_controls, probe, setup)) return;
  const auto controls = probe.properties<vk::PhysicalDeviceFloatControlsProperties>();
  note(Feature::fp16_round_to_even, controls.shaderRoundingModeRTEFloat16, setup);
  note(Feature::fp16_subnormals, controls.shaderDenormPreserveFloat16, setup);
  note(Feature::fp32_special_values, controls.shaderSignedZeroInfNanPreserveFloat32, setup);
}

void find_integer_dots(const Probe& probe, DeviceSetup& setup) {
  if (!use(integer_dots, probe, setup) || !probe.allows(&Enabled::integer_dot) ||
      !probe.features<vk::PhysicalDeviceShaderIntegerDotProductFeatures>()
           .shaderIntegerDotProduct) {
    return;
  }
  Target& target = setup.capabilities.target;
  target.features.add(Feature::integer_dot);
  target.fast_integer_dot = probe.properties<vk::PhysicalDeviceShaderIntegerDotProductProperties>()
                                .integerDotProduct4x8BitPackedSignedAccelerated;
}

void find_subgroups(const Probe& probe, DeviceSetup& setup) {
  using Operation = vk::SubgroupFeatureFlagBits;
  const auto needed = Operation::eBasic | Operation::eShuffle;
  const auto subgroup = probe.properties<vk::PhysicalDeviceSubgroupProperties>();
  // Without size control, a shader may get another size than reported, or idle invocations.
  if (!(subgroup.supportedStages & vk::ShaderStageFlagBits::eCompute) ||
      (subgroup.supportedOperations & needed) != needed || !use(size_control, probe, setup)) {
    return;
  }
  const auto features = probe.features<vk::PhysicalDeviceSubgroupSizeControlFeatures>();
  const auto sizes = probe.properties<vk::PhysicalDeviceSubgroupSizeControlProperties>();
  const bool can_require =
      bool(sizes.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute);
  if (!features.subgroupSizeControl || !features.computeFullSubgroups ||
      !probe.allows(&Enabled::full_subgroups) ||
      (!can_require && sizes.minSubgroupSize != sizes.maxSubgroupSize)) {
    return;
  }
  const auto usual = int(std::clamp(32U, sizes.minSubgroupSize, sizes.maxSubgroupSize));
  const int most = can_require ? int(std::min(sizes.maxComputeWorkgroupSubgroups, 1024U)) : 1024;
  if (usual < 4 || usual * most < 128) return;

  Target& target = setup.capabilities.target;
  target.subgroup_size = usual;
  target.min_subgroup_size = std::max(4, int(sizes.minSubgroupSize));
  target.max_subgroup_size = int(sizes.maxSubgroupSize);
  target.max_subgroups = most;
  target.max_invocations = std::min(target.max_invocations, usual * most);
  setup.can_require_subgroup_size = can_require;
}

// Users report that Intel's are slower than plain arithmetic before Xe2, which is the first to have
// no subgroups of 8.
bool has_slow_matrices(const Target& target) {
  return target.vendor == Vendor::intel && target.min_subgroup_size < 16;
}

// AMD's own drivers emulate them before RDNA3, which is the first with dot products of mixed signs.
bool emulates_matrices(const Probe& probe) {
  const vk::DriverId driver = probe.properties<vk::PhysicalDeviceDriverProperties>().driverID;
  return (driver == vk::DriverId::eAmdProprietary || driver == vk::DriverId::eAmdOpenSource) &&
         !probe.properties<vk::PhysicalDeviceShaderIntegerDotProductProperties>()
              .integerDotProduct4x8BitPackedMixedSignednessAccelerated;
}

/// The shape, if it is of a kind that `MatrixShape` describes and the target has its types.
std::optional<MatrixShape> usable_shape(const vk::CooperativeMatrixPropertiesKHR& matrix,
                                        const Target& target) {
  using Type = vk::ComponentTypeKHR;
  if (matrix.scope != vk::ScopeKHR::eSubgroup || matrix.saturatingAccumulation ||
      matrix.AType != matrix.BType || matrix.CType != matrix.ResultType) {
    return std::nullopt;
  }
  const auto of = [&](DType operands, DType sums) {
    return MatrixShape{int(matrix.MSize), int(matrix.NSize), int(matrix.KSize), operands, sums};
  };
  if (matrix.AType == Type::eFloat16 && target.has(Feature::fp16_arithmetic)) {
    if (matrix.CType == Type::eFloat32) return of(DType::float16, DType::float32);
    if (matrix.CType == Type::eFloat16) return of(DType::float16, DType::float16);
  }
  if (matrix.AType == Type::eSint8 && matrix.CType == Type::eSint32 &&
      target.has(Feature::int8_arithmetic)) {
    return of(DType::int8, DType::int32);
  }
  return std::nullopt;
}

void find_matrices(const Probe& probe, DeviceSetup& setup) {
  Target& target = setup.capabilities.target;
  if (probe.version < vk::ApiVersion13 || !probe.may_use(vk::KHRCooperativeMatrixExtensionName) ||
      !target.has_subgroups() || has_slow_matrices(target) || emulates_matrices(probe)) {
    return;
  }
  // These shaders are the only ones that are not checked to translate to Metal's language.
  if (probe.has(portability_subset)) return;
  // Their shaders are SPIR-V 1.6 under Vulkan's memory model, which takes these as well.
  const auto core = probe.features<vk::PhysicalDeviceVulkan12Features>();
  const bool votes =
      bool(probe.properties<vk::PhysicalDeviceSubgroupProperties>().supportedOperations &
           vk::SubgroupFeatureFlagBits::eVote);
  if (!votes || !core.vulkanMemoryModel || !core.vulkanMemoryModelDeviceScope ||
      !core.shaderSubgroupExtendedTypes ||
      !probe.features<vk::PhysicalDeviceMaintenance4Features>().maintenance4 ||
      !probe.features<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperativeMatrix) {
    return;
  }
  for (const auto feature : {&Enabled::matrices, &Enabled::memory_model, &Enabled::subgroup_types,
                             &Enabled::maintenance4}) {
    if (!probe.allows(feature)) return;
  }
  for (const auto& matrix : probe.device.getCooperativeMatrixPropertiesKHR()) {
    if (const auto shape = usable_shape(matrix, target)) target.matrix_shapes.push_back(*shape);
  }
  if (target.matrix_shapes.empty()) return;
  target.features.add(Feature::matrices);
  setup.extensions.push_back(vk::KHRCooperativeMatrixExtensionName);
}

}  // namespace

void find_features(const Probe& probe, DeviceSetup& setup) {
  find_small_types(probe, setup);
  find_float_controls(probe, setup);
  find_integer_dots(probe, setup);
  find_subgroups(probe, setup);
  find_matrices(probe, setup);
}

FeatureChain::FeatureChain(const DeviceSetup& setup) {
  const auto enable = [&](bool wanted, auto&... features) {
    if (wanted) ((features.pNext = first, first = &features), ...);
  };
  const Target& target = setup.capabilities.target;
  types.shaderFloat16 = target.has(Feature::fp16_arithmetic);
  types.shaderInt8 = target.has(Feature::int8_arithmetic);
  enable(types.shaderFloat16 || types.shaderInt8, types);
  enable(target.has(Feature::storage_16bit), storage);
  enable(target.has(Feature::integer_dot), dots);
  enable(target.has_subgroups(), subgroups);
  enable(target.has(Feature::matrices), matrices, memory_model, subgroup_types, maintenance);
  enable(setup.pipeline_statistics, statistics);
}

vk::raii::Device create_device(const vk::raii::PhysicalDevice& physical, const DeviceSetup& setup) {
  const std::array<float, 2> priorities{1, 1};
  const auto queues_of = [&](uint32_t family, uint32_t count) {
    return vk::DeviceQueueCreateInfo{
        .queueFamilyIndex = family, .queueCount = count, .pQueuePriorities = priorities.data()};
  };
  const std::array queues{queues_of(setup.queue_family, 1),
                          queues_of(setup.transfer_family, setup.transfer_queues)};
  const FeatureChain features(setup);
  const vk::DeviceCreateInfo info{.pNext = features.first,
                                  .queueCreateInfoCount = setup.transfer_queues > 0 ? 2U : 1U,
                                  .pQueueCreateInfos = queues.data(),
                                  .enabledExtensionCount = uint32_t(setup.extensions.size()),
                                  .ppEnabledExtensionNames = setup.extensions.data()};
  return {physical, info};
}

}  // namespace pumice::gpu
