#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// The tests reach Vulkan through a layer of their own, which counts calls and can fail them.
namespace pumice::faulty_vulkan {

enum class Fault { out_of_memory, lost_device, timeout, compiler_failure };

/// Makes `function` report the fault instead of running, `times` times from its call number `skip`.
void arm(const std::string& function, Fault fault, int skip = 0, int times = 1);
/// Says whether the fault was reported.
bool disarm();

/// Devices report this vendor, and a driver version higher by `updates`. Zeros end the pretence.
void pretend(uint32_t vendor, uint32_t updates);

/// The extensions of the last device created, and a word for each structure of features.
std::vector<std::string> last_device_options();

/// How often each function that can fail was called since this was last asked.
std::map<std::string, int> take_calls();
/// The objects that exist, by kind.
std::map<std::string, int> live_objects();

}  // namespace pumice::faulty_vulkan
