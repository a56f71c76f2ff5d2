#include <algorithm>
#include <array>

#include "gpu/vulkan.hpp"
#include "platform/fork.hpp"
#include "platform/system.hpp"

namespace pumice::gpu {
namespace {

constexpr const char* validation_layer = "VK_LAYER_KHRONOS_validation";

void* entry_override = nullptr;
std::atomic<void (*)()> fork_guard = nullptr;

/// The first message that nobody has thrown yet. Never destroyed, as the layer outlives statics.
struct Messages {
  std::mutex mutex;
  std::atomic<bool> any = false;
  std::string first;
};

Messages& messages() {
  static auto* const pending = new Messages;
  return *pending;
}

VKAPI_ATTR vk::Bool32 VKAPI_CALL on_message(vk::DebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                            vk::DebugUtilsMessageTypeFlagsEXT /*type*/,
                                            const vk::DebugUtilsMessengerCallbackDataEXT* data,
                                            void* /*user*/) {
  platform::log(fmt::format("Vulkan validation: {}", data->pMessage));
  const std::scoped_lock lock(messages().mutex);
  if (!messages().any.exchange(true)) messages().first = data->pMessage;
  return vk::False;
}

[[noreturn]] void fail_without_device(std::string_view reason) {
  fail<DeviceError>("no Vulkan device: {}. {}", reason, platform::vulkan_install_hint());
}

PFN_vkGetInstanceProcAddr entry_point() {
  void* entry = entry_override != nullptr ? entry_override : platform::vulkan_entry_point();
  if (entry == nullptr) fail_without_device("the Vulkan loader is not installed");
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
}

bool has_layer(const vk::raii::Context& loader, std::string_view name) {
  return std::ranges::any_of(loader.enumerateInstanceLayerProperties(),
                             [&](const auto& layer) { return name == layer.layerName.data(); });
}

bool has_extension(const vk::raii::Context& loader, std::string_view name) {
  return std::ranges::any_of(loader.enumerateInstanceExtensionProperties(nullptr),
                             [&](const auto& one) { return name == one.extensionName.data(); });
}

std::vector<vk::LayerSettingEXT> settings_for(const vk::raii::Context& loader, bool validate) {
  using Type = vk::LayerSettingTypeEXT;
  std::vector<vk::LayerSettingEXT> settings;
  if (validate) {
    static constexpr vk::Bool32 on = vk::True;
    // The second extends the synchronisation checks to what shaders reach through descriptors.
    for (const char* name : {"validate_sync", "syncval_shader_accesses_heuristic"}) {
      settings.push_back({validation_layer, name, Type::eBool32, 1, &on});
    }
  }
  // Metal's fast math assumes that no value is infinite or NaN. The user's own choice stands.
  constexpr const char* fast_math = "MVK_CONFIG_FAST_MATH_ENABLED";
  if (has_extension(loader, vk::EXTLayerSettingsExtensionName) &&
      !platform::environment(fast_math)) {
    static constexpr int32_t never = 0;
    settings.push_back({"MoltenVK", fast_math, Type::eInt32, 1, &never});
  }
  return settings;
}

vk::raii::Instance create_instance(const vk::raii::Context& loader, uint32_t version,
                                   bool validate) {
  const vk::ApplicationInfo application{.pEngineName = "Pumice", .apiVersion = version};
  vk::InstanceCreateInfo info{.pApplicationInfo = &application};
  std::vector<const char*> extensions;
  // Without this the loader hides MoltenVK.
  if (has_extension(loader, vk::KHRPortabilityEnumerationExtensionName)) {
    extensions.push_back(vk::KHRPortabilityEnumerationExtensionName);
    info.flags = vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR;
  }

  const std::vector<vk::LayerSettingEXT> settings = settings_for(loader, validate);
  const vk::LayerSettingsCreateInfoEXT layer_settings{.settingCount = uint32_t(settings.size()),
                                                      .pSettings = settings.data()};
  if (!settings.empty()) {
    extensions.push_back(vk::EXTLayerSettingsExtensionName);
    info.pNext = &layer_settings;
  }
  if (validate) {
    if (!has_layer(loader, validation_layer)) {
      fail<DeviceError>("PUMICE_VALIDATE is set, but {} is not installed", validation_layer);
    }
    extensions.push_back(vk::EXTDebugUtilsExtensionName);
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &validation_layer;
  }
  info.enabledExtensionCount = uint32_t(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  try {
    return {loader, info};
  } catch (const vk::IncompatibleDriverError&) {
    fail_without_device("no driver was found");
  }
}

vk::raii::DebugUtilsMessengerEXT listen(const vk::raii::Instance& instance) {
  using Severity = vk::DebugUtilsMessageSeverityFlagBitsEXT;
  using Type = vk::DebugUtilsMessageTypeFlagBitsEXT;
  // General messages are the loader's remarks on the system, which are not about Pumice.
  return instance.createDebugUtilsMessengerEXT(
      {.messageSeverity = Severity::eWarning | Severity::eError,
       .messageType = Type::eValidation | Type::ePerformance,
       .pfnUserCallback = on_message});
}

bool usable(const vk::raii::PhysicalDevice& device) {
  return device.getProperties().apiVersion >= vk::ApiVersion11 &&
         device.getMemoryProperties().memoryTypeCount > 0 &&
         std::ranges::any_of(device.getQueueFamilyProperties(), [](const auto& family) {
           return bool(family.queueFlags & vk::QueueFlagBits::eCompute);
         });
}

}  // namespace

Instance::Instance(Limits limits) : loader(entry_point()) {
  if (loader.getDispatcher()->vkEnumerateInstanceVersion == nullptr) {
    fail_without_device("the loader is older than Vulkan 1.1");
  }
  version = std::min(loader.enumerateInstanceVersion(),
                     limits == Limits::minimum ? vk::ApiVersion11 : vk::ApiVersion13);
  const bool validate = platform::environment_flag("PUMICE_VALIDATE");
  handle = create_instance(loader, version, validate);
  if (validate) messenger = listen(handle);
  try {
    devices = handle.enumeratePhysicalDevices();
  } catch (const vk::InitializationFailedError&) {
    // This is how the loader says that none of its drivers found hardware.
    devices.clear();
  }
  protect_from_forks();
  if (devices.empty()) fail_without_device("the installed drivers found no GPU");
  std::erase_if(devices, [](const auto& device) { return !usable(device); });
  if (devices.empty()) fail_without_device("none has Vulkan 1.1, a compute queue and memory");
}

// When a fork exits, NVIDIA's driver tears down there what it shares with the parent. The fork
// crashes, and the parent loses its device.
void Instance::protect_from_forks() const {
  constexpr uint32_t nvidia = 0x10de;
  const auto affected = [](const auto& each) { return each.getProperties().vendorID == nvidia; };
  const auto guard = fork_guard.load();
  if (guard != nullptr && std::ranges::any_of(devices, affected)) guard();
}

void set_fork_guard(void (*guard)()) { fork_guard = guard; }

void refuse_after_fork() {
  if (!platform::forked_since_first_asked()) return;
  fail<DeviceError>(
      "this process is a fork of one that had started Vulkan, which it cannot use; start workers "
      "with multiprocessing's \"spawn\" method, or fork before the first load");
}

const Instance& instance(Limits limits) {
  refuse_after_fork();
  static std::mutex mutex;
  static std::array<const Instance*, 2> instances{};
  const std::scoped_lock lock(mutex);
  const Instance*& slot = instances.at(size_t(limits));
  if (slot == nullptr) guarded("starting Vulkan", [&] { slot = new Instance(limits); });
  return *slot;
}

void use_entry_point(void* get_instance_proc_addr) { entry_override = get_instance_proc_addr; }

void check(VkResult result, std::string_view doing) {
  switch (result) {
    case VK_SUCCESS:
      return;
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail<DeviceError>("out of device memory while {}", doing);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail<DeviceError>("out of host memory while {}", doing);
    case VK_ERROR_DEVICE_LOST:
      fail<DeviceError>("the device was lost while {}", doing);
    case VK_TIMEOUT:
      fail<DeviceError>("the device stopped answering while {}", doing);
    default:
      fail<DeviceError>("Vulkan reported {} while {}", vk::to_string(vk::Result(result)), doing);
  }
}

void throw_validation_messages() {
  if (!messages().any) return;
  const std::scoped_lock lock(messages().mutex);
  if (messages().any.exchange(false)) fail<DeviceError>("Vulkan validation: {}", messages().first);
}

}  // namespace pumice::gpu
