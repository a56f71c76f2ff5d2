#pragma once

#include <memory>
#include <vector>

#include "gpu/resources.hpp"
#include "ir/graph/layout.hpp"
#include "pumice/vulkan.h"

// The application's device, buffers and images. What is wrong with an argument is an InputError.
namespace pumice::gpu {

/// What Pumice would enable on a device of its own, and what writing images takes.
struct WantedFeatures {
  explicit WantedFeatures(const pumice_vulkan_gpu& gpu);

  std::vector<const char*> extensions;
  VkPhysicalDeviceFeatures2 chain{};
  /// The structures after the first.
  std::shared_ptr<void> links;
};

std::shared_ptr<Context> adopt(const pumice_vulkan_device_info& info, int index);

Buffer wrap_buffer(const std::shared_ptr<Context>& context, VkBuffer buffer, int64_t offset,
                   int64_t bytes);
Image wrap_image(const std::shared_ptr<Context>& context, VkImage image, VkFormat format,
                 VkImageLayout layout);

/// How kernels reach the images of one format.
struct ImageAccess {
  Pixels pixels = Pixels::unnamed;
  /// Reading gives linear light, and not the values that are stored.
  bool decodes_srgb = false;
};

/// Throws UnsupportedError for a VkFormat that Pumice, or the device, cannot use in this way.
ImageAccess image_access(const Context& context, int format, bool written);

}  // namespace pumice::gpu
