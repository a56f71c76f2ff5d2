/* Pumice on the application's own Vulkan device: its buffers, images, semaphores and command
 * buffers. The C API comes first, with the rules; the C++ classes below it follow the same ones.
 *
 * Pumice destroys nothing of the application's. Everything of Pumice's on a device, which is its
 * models, tensors, calls and recordings too, must be freed before the VkDevice is destroyed.
 */
#pragma once

#include <vulkan/vulkan_core.h>

#include "pumice/pumice.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A physical device of the application's instance. */
typedef struct pumice_vulkan_gpu {
  PFN_vkGetInstanceProcAddr get_instance_proc_addr;
  VkInstance instance;
  /** The instance's VkApplicationInfo::apiVersion: 1.1 or later. Matrix cores take 1.3. */
  uint32_t api_version;
  VkPhysicalDevice physical_device;
} pumice_vulkan_gpu;

typedef struct pumice_vulkan_device_info {
  pumice_vulkan_gpu gpu;
  VkDevice device;
  /** What the device was created with, to see what is enabled. It is read only while adopting. */
  const VkDeviceCreateInfo* create_info;
  /** A queue that can compute, and its family. */
  VkQueue queue;
  uint32_t queue_family;
  /** Both or neither. Pumice calls them around each use of the queue, with `user`. The thread that
   *  calls Pumice must not hold that lock. */
  void (*lock_queue)(void* user);
  void (*unlock_queue)(void* user);
  void* user;
} pumice_vulkan_device_info;

typedef struct pumice_vulkan_semaphore {
  VkSemaphore semaphore;
  /** For a timeline semaphore. Zero for a binary one. */
  uint64_t value;
} pumice_vulkan_semaphore;

/** The extensions and features that Pumice would use on a GPU. It needs none of them. */
typedef struct pumice_vulkan_features pumice_vulkan_features;
/** The application's device, as Pumice has adopted it. */
typedef struct pumice_vulkan_device pumice_vulkan_device;
/** What the commands of one call need, for as long as they are in a command buffer. */
typedef struct pumice_vulkan_recording pumice_vulkan_recording;

PUMICE_API pumice_status pumice_vulkan_features_create(const pumice_vulkan_gpu* gpu,
                                                       pumice_vulkan_features** features);
/** The names of device extensions, and a chain for VkDeviceCreateInfo::pNext that has a structure
 *  for each feature and none of VkPhysicalDeviceVulkan11Features and its kin. The application may
 *  change the chain. Both are valid until `features` is freed. */
PUMICE_API pumice_status pumice_vulkan_features_get(pumice_vulkan_features* features,
                                                    const char* const** extensions,
                                                    uint32_t* extension_count,
                                                    VkPhysicalDeviceFeatures2** chain);
PUMICE_API void pumice_vulkan_features_free(pumice_vulkan_features* features);

PUMICE_API pumice_status pumice_vulkan_device_adopt(const pumice_vulkan_device_info* info,
                                                    pumice_vulkan_device** device);
/** Its index, as text, is the value of the option "device" that loads a model on it. */
PUMICE_API pumice_status pumice_vulkan_device_describe(const pumice_vulkan_device* device,
                                                       pumice_device_info* info);
PUMICE_API void pumice_vulkan_device_free(pumice_vulkan_device* device);

/** Makes an input or output an image, for the models that are loaded with these options. The
 *  model's own tensor is [1, channels, height, width], or with `channels_last` [1, height, width,
 *  channels], and may lack the 1. Its values are (pixel - mean) / deviation, for pixels from 0 to
 *  1. Each of those is four floats, by channel, or NULL for 0 and 1. */
PUMICE_API pumice_status pumice_vulkan_input_image(pumice_options* options, size_t input,
                                                   VkFormat format, int channels_last,
                                                   const float* mean, const float* deviation);
PUMICE_API pumice_status pumice_vulkan_output_image(pumice_options* options, size_t output,
                                                    VkFormat format, int channels_last,
                                                    const float* mean, const float* deviation);

/** A resident tensor in `size` bytes of a storage buffer, from an `offset` that is a multiple of
 *  16 and of the device's least offsets for storage and uniform buffers; 256 always is. `size` must
 *  reach the tensor's bytes rounded up to 32, and a call may write those spare bytes too. */
PUMICE_API pumice_status pumice_vulkan_wrap_buffer(const pumice_vulkan_device* device,
                                                   pumice_dtype dtype, size_t rank,
                                                   const int64_t* shape, VkBuffer buffer,
                                                   VkDeviceSize offset, VkDeviceSize size,
                                                   pumice_tensor** tensor);
/** The first level and layer of a 2D image, as a tensor for an input or output that is an image.
 *  An input must be usable as a sampled image and be in `layout`. An output must be usable as a
 *  storage image, and may be in any layout. A call leaves both in `layout`. */
PUMICE_API pumice_status pumice_vulkan_wrap_image(const pumice_vulkan_device* device, VkImage image,
                                                  VkFormat format, VkExtent2D extent,
                                                  VkImageLayout layout, pumice_tensor** tensor);

/** Like pumice_model_submit, for a call that starts when `waits` are signalled and then signals
 *  `signals`. Unless the device has failed, that holds even for a call that fails. */
PUMICE_API pumice_status pumice_vulkan_submit(const pumice_model* model,
                                              pumice_tensor* const* inputs, size_t input_count,
                                              pumice_tensor* const* outputs, size_t output_count,
                                              const pumice_vulkan_semaphore* waits,
                                              size_t wait_count,
                                              const pumice_vulkan_semaphore* signals,
                                              size_t signal_count, pumice_call** call);

/** Adds a call, between two full barriers, to a command buffer that is being recorded, outside a
 *  render pass, for the adopted queue. It changes the bound compute pipeline, descriptor set 0 and
 *  push constants. All outputs must be given, and be resident. The commands may run any number of
 *  times, and `recording` must outlive the last. A model that needs the host during a call is
 *  refused. */
PUMICE_API pumice_status pumice_vulkan_record(const pumice_model* model, VkCommandBuffer commands,
                                              pumice_tensor* const* inputs, size_t input_count,
                                              pumice_tensor* const* outputs, size_t output_count,
                                              pumice_vulkan_recording** recording);
/** When the commands have run and are not running: fails if the outputs of any run since the last
 *  check are wrong, from a bad index or an overflow of fp16. */
PUMICE_API pumice_status pumice_vulkan_recording_check(const pumice_vulkan_recording* recording);
PUMICE_API void pumice_vulkan_recording_free(pumice_vulkan_recording* recording);

#ifdef __cplusplus
}

#include <memory>
#include <vector>

#include "pumice/pumice.hpp"

namespace pumice {

/// The extensions and features that Pumice would use on a GPU. Copies share them.
class PUMICE_API VulkanFeatures {
 public:
  explicit VulkanFeatures(const pumice_vulkan_gpu& gpu);

  const std::vector<const char*>& extensions() const;
  /// For VkDeviceCreateInfo::pNext.
  VkPhysicalDeviceFeatures2* chain();

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// What the commands of one call need, for as long as they are in a command buffer.
class PUMICE_API VulkanRecording {
 public:
  /// See pumice_vulkan_record.
  VulkanRecording(const Model& model, VkCommandBuffer commands, const std::vector<Tensor>& inputs,
                  const std::vector<Tensor>& outputs);

  /// See pumice_vulkan_recording_check.
  void check() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// The application's device, adopted. Copies share it.
class PUMICE_API VulkanDevice {
 public:
  explicit VulkanDevice(const pumice_vulkan_device_info& info);

  /// Its index, as text, is the `Options::device` that loads a model on it.
  const Device& device() const;

  /// See pumice_vulkan_wrap_buffer.
  Tensor wrap(DType dtype, std::vector<int64_t> shape, VkBuffer buffer, VkDeviceSize offset,
              VkDeviceSize size) const;
  /// See pumice_vulkan_wrap_image and `Options::input_images`.
  Tensor wrap(VkImage image, VkFormat format, VkExtent2D extent, VkImageLayout layout) const;

  /// See pumice_vulkan_submit. The model must be on an adopted device.
  static Call submit(const Model& model, const std::vector<Tensor>& inputs,
                     const std::vector<Tensor>& outputs,
                     const std::vector<pumice_vulkan_semaphore>& waits,
                     const std::vector<pumice_vulkan_semaphore>& signals);

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace pumice

#endif
