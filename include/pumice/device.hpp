#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/api.hpp"
#include "pumice/options.hpp"

namespace pumice {

/// In order of preference.
enum class DeviceKind { discrete, integrated, other, software };

/// A description of one Vulkan device.
struct PUMICE_API Device {
  /// Its place in `list()`. One that was adopted from the application has a number beyond those.
  int index = 0;
  std::string name;
  DeviceKind kind = DeviceKind::other;
  /// The driver's name and version.
  std::string driver;
  /// As in "1.3.280".
  std::string vulkan_version;
  /// The size of its largest heap of device memory.
  int64_t memory_bytes = 0;
  /// The highest tier that it offers.
  Tier tier = Tier::baseline;

  /// Every usable device. Throws DeviceError, saying what to install, if there is none.
  static std::vector<Device> list();

  /// The device with this index, or the best whose name contains this text in any case. Empty or
  /// "auto" picks the best of all. Throws InputError if there are devices but none matches.
  static Device select(std::string_view which = {});
};

PUMICE_API std::string_view name_of(DeviceKind kind);

}  // namespace pumice
