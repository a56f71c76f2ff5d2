#include "pumice/device.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "gpu/context.hpp"
#include "ir/fail.hpp"
#include "runtime/device/open_device.hpp"

namespace pumice {
namespace {

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = char(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

}  // namespace

std::vector<Device> Device::list() {
  static const std::vector<Device> devices = gpu::list_devices();
  return devices;
}

Device Device::select(std::string_view which) {
  if (const auto adopted = runtime::OpenDevice::adopted(which))
    return adopted->capabilities().device;
  const std::vector<Device> all = list();
  std::vector<std::string> choices;
  for (const Device& device : all) {
    if (which == std::to_string(device.index)) return device;
    choices.push_back(fmt::format("{}: {}", device.index, device.name));
  }
  // A larger number may be part of a name, as in "4090".
  const bool is_index =
      !which.empty() && which.size() <= 2 && which.find_first_not_of("0123456789") == which.npos;
  const std::string part = which == "auto" ? "" : lower_case(which);
  const Device* best = nullptr;
  for (const Device& device : all) {
    if (is_index || lower_case(device.name).find(part) == std::string::npos) continue;
    if (best == nullptr || device.kind < best->kind) best = &device;
  }
  if (best == nullptr) {
    fail<InputError>("no device matches '{}' (there is {})", which, fmt::join(choices, "; "));
  }
  return *best;
}

std::string_view name_of(DeviceKind kind) {
  constexpr std::array names{"discrete", "integrated", "other", "software"};
  return names.at(size_t(kind));
}

}  // namespace pumice
