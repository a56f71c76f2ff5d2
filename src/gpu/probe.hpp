#pragma once

#include <set>

#include "gpu/vulkan.hpp"

namespace pumice::gpu {

/// What a driver has that translates to another API, as MoltenVK does to Metal. Pumice uses none of
/// the features that it may lack: events, and views that swizzle, reinterpret or slice an image.
constexpr const char* portability_subset = "VK_KHR_portability_subset";

/// What an application has enabled on its device, of all that Pumice can use.
struct Enabled {
  std::set<std::string> extensions;
  bool fp16 = false;
  bool int8 = false;
  bool storage_16bit = false;
  bool integer_dot = false;
  bool full_subgroups = false;
  bool matrices = false;
  bool memory_model = false;
  bool subgroup_types = false;
  bool maintenance4 = false;
  bool statistics = false;
  bool unnamed_formats = false;
};

/// Asks a physical device about what the version in use and its extensions define.
class Probe {
 public:
  Probe(const vk::raii::PhysicalDevice& device, uint32_t instance_version,
        const Enabled* enabled = nullptr)
      : device(device),
        core(device.getProperties()),
        version(std::min(core.apiVersion, instance_version)),
        enabled_(enabled) {
    for (const auto& extension : device.enumerateDeviceExtensionProperties(nullptr)) {
      extensions_.insert(extension.extensionName.data());
    }
  }

  bool has(const char* extension) const { return extensions_.contains(extension); }
  /// Whether it is there and, on a device that exists already, enabled.
  bool may_use(const char* extension) const {
    return has(extension) && (enabled_ == nullptr || enabled_->extensions.contains(extension));
  }
  bool allows(bool Enabled::* feature) const { return enabled_ == nullptr || enabled_->*feature; }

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
  const Enabled* enabled_;
  std::set<std::string> extensions_;
};

/// All of a setup but its queues.
DeviceSetup survey(const Probe& probe, int index, Limits limits);
/// Makes the work go to this family of queues.
void use_family(const Probe& probe, uint32_t family, DeviceSetup& setup);

/// Notes the device's subgroups and features in the setup's target, and the extensions they take.
void find_features(const Probe& probe, DeviceSetup& setup);

}  // namespace pumice::gpu
