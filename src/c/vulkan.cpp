// The C half of pumice/vulkan.h, on top of the C++ half.
#include "pumice/vulkan.h"

#include <algorithm>

#include "c/handles.hpp"

using namespace pumice;
using namespace pumice::c;

struct pumice_vulkan_features {
  VulkanFeatures value;
};

struct pumice_vulkan_device {
  VulkanDevice value;
};

struct pumice_vulkan_recording {
  VulkanRecording value;
};

namespace {

ImagePort image_port_from(VkFormat format, int channels_last, const float* mean,
                          const float* deviation) {
  ImagePort port{.format = format, .channels_last = channels_last != 0};
  if (mean != nullptr) std::copy_n(mean, port.mean.size(), port.mean.begin());
  if (deviation != nullptr) std::copy_n(deviation, port.deviation.size(), port.deviation.begin());
  return port;
}

}  // namespace

pumice_status pumice_vulkan_features_create(const pumice_vulkan_gpu* gpu,
                                            pumice_vulkan_features** features) {
  return create(features, "features", [&] { return VulkanFeatures(*given(gpu, "gpu")); });
}

pumice_status pumice_vulkan_features_get(pumice_vulkan_features* features,
                                         const char* const** extensions, uint32_t* extension_count,
                                         VkPhysicalDeviceFeatures2** chain) {
  return attempt([&] {
    VulkanFeatures& wanted = given(features, "features")->value;
    *given(extensions, "extensions") = wanted.extensions().data();
    *given(extension_count, "extension_count") = uint32_t(wanted.extensions().size());
    *given(chain, "chain") = wanted.chain();
  });
}

void pumice_vulkan_features_free(pumice_vulkan_features* features) { delete features; }

pumice_status pumice_vulkan_device_adopt(const pumice_vulkan_device_info* info,
                                         pumice_vulkan_device** device) {
  return create(device, "device", [&] { return VulkanDevice(*given(info, "info")); });
}

pumice_status pumice_vulkan_device_describe(const pumice_vulkan_device* device,
                                            pumice_device_info* info) {
  return attempt([&] { *given(info, "info") = info_for(given(device, "device")->value.device()); });
}

void pumice_vulkan_device_free(pumice_vulkan_device* device) { delete device; }

pumice_status pumice_vulkan_input_image(pumice_options* options, size_t input, VkFormat format,
                                        int channels_last, const float* mean,
                                        const float* deviation) {
  return attempt([&] {
    given(options, "options")->value.input_images[input] =
        image_port_from(format, channels_last, mean, deviation);
  });
}

pumice_status pumice_vulkan_output_image(pumice_options* options, size_t output, VkFormat format,
                                         int channels_last, const float* mean,
                                         const float* deviation) {
  return attempt([&] {
    given(options, "options")->value.output_images[output] =
        image_port_from(format, channels_last, mean, deviation);
  });
}

pumice_status pumice_vulkan_wrap_buffer(const pumice_vulkan_device* device, pumice_dtype dtype,
                                        size_t rank, const int64_t* shape, VkBuffer buffer,
                                        VkDeviceSize offset, VkDeviceSize size,
                                        pumice_tensor** tensor) {
  return create(tensor, "tensor", [&] {
    return given(device, "device")
        ->value.wrap(dtype_from(dtype), shape_from(rank, shape), buffer, offset, size);
  });
}

pumice_status pumice_vulkan_wrap_image(const pumice_vulkan_device* device, VkImage image,
                                       VkFormat format, VkExtent2D extent, VkImageLayout layout,
                                       pumice_tensor** tensor) {
  return create(tensor, "tensor",
                [&] { return given(device, "device")->value.wrap(image, format, extent, layout); });
}

pumice_status pumice_vulkan_submit(const pumice_model* model, pumice_tensor* const* inputs,
                                   size_t input_count, pumice_tensor* const* outputs,
                                   size_t output_count, const pumice_vulkan_semaphore* waits,
                                   size_t wait_count, const pumice_vulkan_semaphore* signals,
                                   size_t signal_count, pumice_call** call) {
  return create(call, "call", [&] {
    return VulkanDevice::submit(
        given(model, "model")->value, tensors_from("input", inputs, input_count),
        tensors_from("output", outputs, output_count), array_from("waits", waits, wait_count),
        array_from("signals", signals, signal_count));
  });
}

pumice_status pumice_vulkan_record(const pumice_model* model, VkCommandBuffer commands,
                                   pumice_tensor* const* inputs, size_t input_count,
                                   pumice_tensor* const* outputs, size_t output_count,
                                   pumice_vulkan_recording** recording) {
  return create(recording, "recording", [&] {
    return VulkanRecording(given(model, "model")->value, commands,
                           tensors_from("input", inputs, input_count),
                           tensors_from("output", outputs, output_count));
  });
}

pumice_status pumice_vulkan_recording_check(const pumice_vulkan_recording* recording) {
  return attempt([&] { given(recording, "recording")->value.check(); });
}

void pumice_vulkan_recording_free(pumice_vulkan_recording* recording) { delete recording; }
