#include "faulty_vulkan.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <tuple>
#include <utility>

#include "gpu/context.hpp"
#include "platform/system.hpp"

namespace pumice::faulty_vulkan {
namespace {

struct Hook {
  PFN_vkVoidFunction wrapper;
  PFN_vkVoidFunction* real;
};

struct State {
  std::mutex mutex;
  PFN_vkGetInstanceProcAddr get_instance_function = nullptr;
  PFN_vkGetDeviceProcAddr get_device_function = nullptr;
  std::map<std::string, Hook> hooks;
  std::map<std::string, int> calls;
  std::map<std::string, int> live;
  std::string armed;
  VkResult result = VK_SUCCESS;
  int skip = 0;
  int times = 0;
  bool tripped = false;
  std::map<std::string, std::any> overrides;
  std::vector<std::string> device_options;
};

State& state() {
  static auto* const shared = new State;
  return *shared;
}

VkResult injected(const std::string& function) {
  State& s = state();
  const std::scoped_lock lock(s.mutex);
  ++s.calls[function];
  if (function != s.armed || s.skip-- > 0 || s.times-- <= 0) return VK_SUCCESS;
  s.tripped = true;
  return s.result;
}

void count(const char* kind, int change) {
  const std::scoped_lock lock(state().mutex);
  if (kind != nullptr) state().live[kind] += change;
}

void note_options(const VkDeviceCreateInfo& info) {
  const std::scoped_lock lock(state().mutex);
  std::vector<std::string>& options = state().device_options;
  options.assign(info.ppEnabledExtensionNames,
                 info.ppEnabledExtensionNames + info.enabledExtensionCount);
  if (info.pEnabledFeatures != nullptr) options.emplace_back("core features");
  for (auto* next = static_cast<const VkBaseInStructure*>(info.pNext); next; next = next->pNext) {
    options.push_back("features " + std::to_string(next->sType));
  }
}

/// `id` gives each function its own statics.
template <int id, class Function>
struct Wrapper;

template <int id, class Result, class... Args>
struct Wrapper<id, Result(VKAPI_PTR*)(Args...)> {
  static inline PFN_vkVoidFunction real = nullptr;
  static inline const char* name = nullptr;
  static inline const char* kind = nullptr;

  using Function = Result(VKAPI_PTR*)(Args...);

  static Result function(Args... args) {
    const auto found = overrides().find(name);
    if (found == overrides().end()) return reinterpret_cast<Function>(real)(args...);
    const auto& body = std::any_cast<const typename Override<Function>::Body&>(found->second);
    return body(reinterpret_cast<Function>(real), args...);
  }

  /// A function without a result may destroy an object, and one with a result may create one.
  static Result VKAPI_CALL call(Args... args) {
    if constexpr (std::is_void_v<Result>) {
      // The object comes just before the allocator.
      if (std::get<sizeof...(Args) - 2>(std::tuple(args...))) count(kind, -1);
      function(args...);
    } else {
      if constexpr (std::is_same_v<decltype(&call), PFN_vkCreateDevice>) {
        note_options(*std::get<1>(std::tuple(args...)));
      }
      VkResult result = injected(name);
      if (result == VK_SUCCESS) result = function(args...);
      if (result == VK_SUCCESS) count(kind, 1);
      return result;
    }
  }

  static void install(const char* function_name, const char* object_kind) {
    name = function_name;
    kind = object_kind;
    state().hooks[name] = {reinterpret_cast<PFN_vkVoidFunction>(&call), &real};
  }
};

#define WRAP(name, kind) Wrapper<__COUNTER__, PFN_##name>::install(#name, kind)
#define WRAP_PAIR(create, destroy) WRAP(create, #create), WRAP(destroy, #create)
#define WRAP_OBJECT(kind) WRAP_PAIR(vkCreate##kind, vkDestroy##kind)

PFN_vkVoidFunction VKAPI_CALL device_function(VkDevice device, const char* name) {
  const PFN_vkVoidFunction real = state().get_device_function(device, name);
  const auto hook = state().hooks.find(name);
  if (std::string_view(name) == "vkGetDeviceProcAddr") {
    return reinterpret_cast<PFN_vkVoidFunction>(&device_function);
  }
  return real != nullptr && hook != state().hooks.end() ? hook->second.wrapper : real;
}

PFN_vkVoidFunction VKAPI_CALL instance_function(VkInstance instance, const char* name) {
  State& s = state();
  const PFN_vkVoidFunction real = s.get_instance_function(instance, name);
  if (std::string_view(name) == "vkGetDeviceProcAddr") {
    // The loader's own functions serve every device, whatever its driver.
    for (auto& [hooked, hook] : s.hooks) {
      if (const auto own = s.get_instance_function(instance, hooked.c_str())) *hook.real = own;
    }
    s.get_device_function = reinterpret_cast<PFN_vkGetDeviceProcAddr>(real);
    return reinterpret_cast<PFN_vkVoidFunction>(&device_function);
  }
  const auto hook = s.hooks.find(name);
  if (real == nullptr || hook == s.hooks.end()) return real;
  *hook->second.real = real;
  return hook->second.wrapper;
}

bool install() {
  void* loader = platform::vulkan_entry_point();
  if (loader == nullptr) return false;
  state().get_instance_function = reinterpret_cast<PFN_vkGetInstanceProcAddr>(loader);
  WRAP(vkGetPhysicalDeviceProperties, nullptr);
  WRAP(vkGetPhysicalDeviceProperties2, nullptr);
  WRAP(vkGetPhysicalDeviceMemoryProperties, nullptr);
  WRAP(vkGetPhysicalDeviceQueueFamilyProperties, nullptr);
  WRAP(vkGetBufferMemoryRequirements2, nullptr);
  WRAP(vkGetDeviceQueue, nullptr);
  WRAP(vkCmdDispatch, nullptr);
  WRAP(vkCmdWriteTimestamp, nullptr);
  WRAP(vkEnumerateInstanceVersion, nullptr);
  WRAP(vkEnumerateInstanceExtensionProperties, nullptr);
  WRAP(vkEnumerateInstanceLayerProperties, nullptr);
  WRAP(vkEnumeratePhysicalDevices, nullptr);
  WRAP(vkEnumerateDeviceExtensionProperties, nullptr);
  WRAP(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR, nullptr);
  WRAP_OBJECT(Instance);
  WRAP_OBJECT(Device);
  WRAP_OBJECT(Buffer);
  WRAP_OBJECT(Image);
  WRAP_OBJECT(ImageView);
  WRAP_OBJECT(ShaderModule);
  WRAP_OBJECT(DescriptorSetLayout);
  WRAP_OBJECT(PipelineLayout);
  WRAP_OBJECT(PipelineCache);
  WRAP_OBJECT(DescriptorPool);
  WRAP_OBJECT(CommandPool);
  WRAP_OBJECT(QueryPool);
  WRAP_OBJECT(Fence);
  WRAP_PAIR(vkCreateComputePipelines, vkDestroyPipeline);
  WRAP_PAIR(vkAllocateMemory, vkFreeMemory);
  WRAP(vkMapMemory, nullptr);
  WRAP(vkBindBufferMemory, nullptr);
  WRAP(vkBindImageMemory, nullptr);
  WRAP(vkFlushMappedMemoryRanges, nullptr);
  WRAP(vkInvalidateMappedMemoryRanges, nullptr);
  WRAP(vkGetPipelineCacheData, nullptr);
  WRAP(vkAllocateDescriptorSets, nullptr);
  WRAP(vkAllocateCommandBuffers, nullptr);
  WRAP(vkBeginCommandBuffer, nullptr);
  WRAP(vkEndCommandBuffer, nullptr);
  WRAP(vkResetFences, nullptr);
  WRAP(vkQueueSubmit, nullptr);
  WRAP(vkGetFenceStatus, nullptr);
  WRAP(vkWaitForFences, nullptr);
  WRAP(vkGetQueryPoolResults, nullptr);
  gpu::use_entry_point(reinterpret_cast<void*>(&instance_function));
  return true;
}

[[maybe_unused]] const bool installed = install();

}  // namespace

void arm(const std::string& function, Fault fault, int skip, int times) {
  constexpr std::array results{VK_ERROR_OUT_OF_DEVICE_MEMORY, VK_ERROR_DEVICE_LOST, VK_TIMEOUT,
                               VK_ERROR_UNKNOWN};
  State& s = state();
  const std::scoped_lock lock(s.mutex);
  s.armed = function;
  s.result = results.at(size_t(fault));
  s.skip = skip;
  s.times = times;
  s.tripped = false;
}

bool disarm() {
  const std::scoped_lock lock(state().mutex);
  state().armed.clear();
  return state().tripped;
}

std::map<std::string, std::any>& overrides() { return state().overrides; }

bool ran_in_a_new_process() {
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  if (all.test_to_run_count() == 1) return false;
  const std::string command =
      fmt::format(R"("{}" --gtest_brief=1 --gtest_filter=*.{})",
                  testing::internal::GetArgvs().front(), all.current_test_info()->name());
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
  return true;
}

std::vector<std::string> last_device_options() {
  const std::scoped_lock lock(state().mutex);
  return state().device_options;
}

std::map<std::string, int> take_calls() {
  const std::scoped_lock lock(state().mutex);
  return std::exchange(state().calls, {});
}

std::map<std::string, int> live_objects() {
  const std::scoped_lock lock(state().mutex);
  std::map<std::string, int> live = state().live;
  std::erase_if(live, [](const auto& entry) { return entry.second == 0; });
  return live;
}

}  // namespace pumice::faulty_vulkan
