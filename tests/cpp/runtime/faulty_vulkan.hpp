#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <any>
#include <functional>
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

/// By function, the `Override::Body` that runs in its place.
std::map<std::string, std::any>& overrides();

/// While it lives, `body` runs in place of a function. It gets the real one, then the arguments.
template <class Function>
class Override;

template <class Result, class... Args>
class Override<Result(VKAPI_PTR*)(Args...)> {
 public:
  using Body = std::function<Result(Result(VKAPI_PTR*)(Args...), Args...)>;

  Override(std::string name, Body body) : name_(std::move(name)) { overrides()[name_] = body; }
  ~Override() { overrides().erase(name_); }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

 private:
  std::string name_;
};

/// Vulkan starts once, so a test of that needs a process in which no other has run. Unless this is
/// one, it runs the current test in one, and gives true.
bool ran_in_a_new_process();

/// The extensions of the last device created, and a word for each structure of features.
std::vector<std::string> last_device_options();

/// How often each function that can fail was called since this was last asked.
std::map<std::string, int> take_calls();
/// The objects that exist, by kind.
std::map<std::string, int> live_objects();

}  // namespace pumice::faulty_vulkan

// Until the end of the scope, a lambda runs in place of a Vulkan function.
#define OVERRIDE(function, ...) \
  const faulty_vulkan::Override<PFN_##function> instead_of_##function(#function, __VA_ARGS__)
