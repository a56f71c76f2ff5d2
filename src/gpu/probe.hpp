#pragma once

#include <set>

#include "gpu/vulkan.hpp"

namespace pumice::gpu {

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

/// Notes the device's subgroups and features in the setup's target, and the extensions they take.
void find_features(const Probe& probe, DeviceSetup& setup);

}  // namespace pumice::gpu
