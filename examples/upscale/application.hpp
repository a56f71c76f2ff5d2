#pragma once

#include <pumice/vulkan.h>

#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

// A Vulkan function of an application's instance, as in CALL(app, vkQueueWaitIdle)(app.queue).
#define CALL(app, name) \
  reinterpret_cast<PFN_##name>((app).gpu.get_instance_proc_addr((app).gpu.instance, #name))

inline void require(VkResult result) {
  if (result != VK_SUCCESS) throw std::runtime_error("Vulkan reported " + std::to_string(result));
}

/// What a game or a player has before it hears of Pumice: a device, a queue and their resources.
class Application {
 public:
  struct Buffer {
    VkBuffer handle = VK_NULL_HANDLE;
    void* mapped = nullptr;
  };

  Application(PFN_vkGetInstanceProcAddr entry_point, VkInstanceCreateInfo info, uint32_t version) {
    gpu = {.get_instance_proc_addr = entry_point, .api_version = version};
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .apiVersion = version};
    info.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO;
    info.pApplicationInfo = &application;
    require(CALL(*this, vkCreateInstance)(&info, nullptr, &gpu.instance));
    uint32_t count = 1;
    CALL(*this, vkEnumeratePhysicalDevices)(gpu.instance, &count, &gpu.physical_device);
    if (count == 0) throw std::runtime_error("there is no Vulkan device");
  }

  ~Application() {
    if (device != VK_NULL_HANDLE) CALL(*this, vkDeviceWaitIdle)(device);
    for (; !cleanups_.empty(); cleanups_.pop_back()) cleanups_.back()();
    CALL(*this, vkDestroyInstance)(gpu.instance, nullptr);
  }

  /// Creates the device, and has Pumice adopt it.
  pumice::VulkanDevice open(const std::vector<const char*>& extensions, const void* features) {
    const uint32_t family = graphics_family();
    const float priority = 1;
    const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                  .pNext = features,
                                  .queueCreateInfoCount = 1,
                                  .pQueueCreateInfos = &queues,
                                  .enabledExtensionCount = uint32_t(extensions.size()),
                                  .ppEnabledExtensionNames = extensions.data()};
    require(CALL(*this, vkCreateDevice)(gpu.physical_device, &info, nullptr, &device));
    at_end([this] { CALL(*this, vkDestroyDevice)(device, nullptr); });
    CALL(*this, vkGetDeviceQueue)(device, family, 0, &queue);
    pool_ = make<VkCommandPool>(
        CALL(*this, vkCreateCommandPool), CALL(*this, vkDestroyCommandPool),
        {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family});
    return pumice::VulkanDevice(
        {.gpu = gpu,
         .device = device,
         .create_info = &info,
         .queue = queue,
         .queue_family = family,
         .lock_queue = [](void* self) { static_cast<Application*>(self)->lock(); },
         .unlock_queue = [](void* self) { static_cast<Application*>(self)->unlock(); },
         .user = this});
  }

  void lock() {
    queue_mutex_.lock();
    ++queue_uses;
  }
  void unlock() { queue_mutex_.unlock(); }

  /// These run last to first.
  void at_end(std::function<void()> cleanup) { cleanups_.push_back(std::move(cleanup)); }

  /// An object that lasts as long as the application.
  template <class Handle, class Info, class Destroy>
  Handle make(VkResult(VKAPI_PTR* create)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                          Handle*),
              Destroy destroy, const std::type_identity_t<Info>& info) {
    Handle handle = VK_NULL_HANDLE;
    require(create(device, &info, nullptr, &handle));
    at_end([=, this] { destroy(device, handle, nullptr); });
    return handle;
  }

  /// The host can read and write it.
  Buffer buffer(VkDeviceSize size, VkBufferUsageFlags usage) {
    Buffer made{make<VkBuffer>(
        CALL(*this, vkCreateBuffer), CALL(*this, vkDestroyBuffer),
        {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size, .usage = usage})};
    VkMemoryRequirements needs;
    CALL(*this, vkGetBufferMemoryRequirements)(device, made.handle, &needs);
    const VkDeviceMemory memory =
        allocate(needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    require(CALL(*this, vkBindBufferMemory)(device, made.handle, memory, 0));
    require(CALL(*this, vkMapMemory)(device, memory, 0, size, 0, &made.mapped));
    return made;
  }

  VkImage image(VkFormat format, VkExtent2D extent, VkImageUsageFlags usage) {
    const auto made = make<VkImage>(CALL(*this, vkCreateImage), CALL(*this, vkDestroyImage),
                                    {.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                     .imageType = VK_IMAGE_TYPE_2D,
                                     .format = format,
                                     .extent = {extent.width, extent.height, 1},
                                     .mipLevels = 1,
                                     .arrayLayers = 1,
                                     .samples = VK_SAMPLE_COUNT_1_BIT,
                                     .usage = usage});
    VkMemoryRequirements needs;
    CALL(*this, vkGetImageMemoryRequirements)(device, made, &needs);
    const VkDeviceMemory memory = allocate(needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    require(CALL(*this, vkBindImageMemory)(device, made, memory, 0));
    return made;
  }

  /// A command buffer with what `fill` records, after which the host can see the results.
  VkCommandBuffer record(const std::function<void(VkCommandBuffer)>& fill) {
    const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_,
                                           .commandBufferCount = 1};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    require(CALL(*this, vkAllocateCommandBuffers)(device, &info, &commands));
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    require(CALL(*this, vkBeginCommandBuffer)(commands, &begin));
    fill(commands);
    const VkMemoryBarrier to_host{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                  .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                  .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    CALL(*this, vkCmdPipelineBarrier)(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                      VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, nullptr, 0,
                                      nullptr);
    require(CALL(*this, vkEndCommandBuffer)(commands));
    return commands;
  }

  /// Submits the commands and waits for them.
  void run(VkCommandBuffer commands) {
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &commands};
    const std::scoped_lock locked(*this);
    require(CALL(*this, vkQueueSubmit)(queue, 1, &info, VK_NULL_HANDLE));
    require(CALL(*this, vkQueueWaitIdle)(queue));
  }

  /// For a copy between a whole image and a buffer.
  static VkBufferImageCopy all_of(VkExtent2D extent) {
    return {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
            .imageExtent = {extent.width, extent.height, 1}};
  }

  pumice_vulkan_gpu gpu{};
  VkDevice device = VK_NULL_HANDLE;
  VkQueue queue = VK_NULL_HANDLE;
  int queue_uses = 0;

 private:
  uint32_t graphics_family() const {
    uint32_t count = 16;
    std::vector<VkQueueFamilyProperties> families(count);
    CALL(*this, vkGetPhysicalDeviceQueueFamilyProperties)(gpu.physical_device, &count,
                                                          families.data());
    constexpr VkQueueFlags both = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT;
    for (uint32_t family = 0; family < count; ++family) {
      if ((families[family].queueFlags & both) == both) return family;
    }
    throw std::runtime_error("the device has no queue that both draws and computes");
  }

  VkDeviceMemory allocate(const VkMemoryRequirements& needs, VkMemoryPropertyFlags flags) {
    VkPhysicalDeviceMemoryProperties memory;
    CALL(*this, vkGetPhysicalDeviceMemoryProperties)(gpu.physical_device, &memory);
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      if ((needs.memoryTypeBits >> type & 1) == 0) continue;
      if ((memory.memoryTypes[type].propertyFlags & flags) != flags) continue;
      return make<VkDeviceMemory>(CALL(*this, vkAllocateMemory), CALL(*this, vkFreeMemory),
                                  {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                   .allocationSize = needs.size,
                                   .memoryTypeIndex = type});
    }
    throw std::runtime_error("the device has no suitable memory");
  }

  std::mutex queue_mutex_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  std::vector<std::function<void()>> cleanups_;
};
