// It must come first, as it configures Vulkan's headers.
#include "gpu/probe.hpp"

#include <span>

#include "gpu/foreign.hpp"

namespace pumice::gpu {
namespace {

/// The application's instance and physical device, with their functions loaded.
class ForeignGpu {
 public:
  explicit ForeignGpu(const pumice_vulkan_gpu& gpu)
      : loader(gpu.get_instance_proc_addr),
        instance(loader, gpu.instance),
        physical(instance, gpu.physical_device),
        version(std::min(gpu.api_version, vk::ApiVersion13)) {}
  ~ForeignGpu() { std::ignore = instance.release(); }

  vk::raii::Context loader;
  vk::raii::Instance instance;
  vk::raii::PhysicalDevice physical;
  uint32_t version;
};

void require_given(bool is_given, const char* name) {
  if (!is_given) fail<InputError>("the Vulkan {} is null", name);
}

std::shared_ptr<const ForeignGpu> foreign_gpu(const pumice_vulkan_gpu& gpu) {
  refuse_after_fork();
  require_given(gpu.get_instance_proc_addr != nullptr, "get_instance_proc_addr");
  require_given(gpu.instance != VK_NULL_HANDLE, "instance");
  require_given(gpu.physical_device != VK_NULL_HANDLE, "physical_device");
  const auto foreign = std::make_shared<const ForeignGpu>(gpu);
  if (std::min(foreign->version, foreign->physical.getProperties().apiVersion) < vk::ApiVersion11) {
    fail<UnsupportedError>("Pumice needs Vulkan 1.1, of both api_version and the physical device");
  }
  return foreign;
}

/// A feature may be in its own structure or in that of its version of Vulkan, under the same name.
template <class Features>
void note_enabled_if(const VkBaseInStructure* structure, Enabled& enabled) {
  if (vk::StructureType(structure->sType) != Features::structureType) return;
  const auto& given = *reinterpret_cast<const Features*>(structure);
  if constexpr (requires { given.features; }) {
    enabled.unnamed_formats = given.features.shaderStorageImageWriteWithoutFormat;
  }
  if constexpr (requires { given.storageBuffer16BitAccess; }) {
    enabled.storage_16bit = given.storageBuffer16BitAccess;
  }
  if constexpr (requires { given.shaderFloat16; }) {
    enabled.fp16 = given.shaderFloat16;
    enabled.int8 = given.shaderInt8;
  }
  if constexpr (requires { given.shaderIntegerDotProduct; }) {
    enabled.integer_dot = given.shaderIntegerDotProduct;
  }
  if constexpr (requires { given.subgroupSizeControl; }) {
    enabled.full_subgroups = given.subgroupSizeControl && given.computeFullSubgroups;
  }
  if constexpr (requires { given.vulkanMemoryModel; }) {
    enabled.memory_model = given.vulkanMemoryModel && given.vulkanMemoryModelDeviceScope;
  }
  if constexpr (requires { given.shaderSubgroupExtendedTypes; }) {
    enabled.subgroup_types = given.shaderSubgroupExtendedTypes;
  }
  if constexpr (requires { given.maintenance4; }) enabled.maintenance4 = given.maintenance4;
  if constexpr (requires { given.cooperativeMatrix; }) enabled.matrices = given.cooperativeMatrix;
  if constexpr (requires { given.pipelineExecutableInfo; }) {
    enabled.statistics = given.pipelineExecutableInfo;
  }
}

template <class... Features>
void note_enabled(const VkBaseInStructure* structure, Enabled& enabled) {
  (note_enabled_if<Features>(structure, enabled), ...);
}

Enabled enabled_by(const VkDeviceCreateInfo& info) {
  const std::span names(info.ppEnabledExtensionNames, info.enabledExtensionCount);
  Enabled enabled{.extensions = {names.begin(), names.end()}};
  if (info.pEnabledFeatures != nullptr) {
    enabled.unnamed_formats = info.pEnabledFeatures->shaderStorageImageWriteWithoutFormat;
  }
  for (auto* next = static_cast<const VkBaseInStructure*>(info.pNext); next; next = next->pNext) {
    note_enabled<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan11Features,
                 vk::PhysicalDeviceVulkan12Features, vk::PhysicalDeviceVulkan13Features,
                 decltype(FeatureChain::types), decltype(FeatureChain::storage),
                 decltype(FeatureChain::dots), decltype(FeatureChain::subgroups),
                 decltype(FeatureChain::matrices), decltype(FeatureChain::memory_model),
                 decltype(FeatureChain::subgroup_types), decltype(FeatureChain::maintenance),
                 decltype(FeatureChain::statistics)>(next, enabled);
  }
  return enabled;
}

DeviceSetup setup_for(const pumice_vulkan_device_info& info, const ForeignGpu& gpu, int index) {
  const auto families = gpu.physical.getQueueFamilyProperties();
  if (info.queue_family >= families.size() ||
      !(families[info.queue_family].queueFlags & vk::QueueFlagBits::eCompute)) {
    fail<InputError>("the device has no queue family {} that can compute", info.queue_family);
  }
  const Enabled enabled = enabled_by(*info.create_info);
  const Probe probe(gpu.physical, gpu.version, &enabled);
  DeviceSetup setup = survey(probe, index, Limits::device);
  use_family(probe, info.queue_family, setup);
  setup.capabilities.adopted = true;
  setup.writes_unnamed_formats = enabled.unnamed_formats;
  return setup;
}

ImageAccess access_by_format(int format) {
  switch (format) {
    case VK_FORMAT_R8G8B8A8_UNORM:
      return {Pixels::rgba8};
    case VK_FORMAT_R16G16B16A16_SFLOAT:
      return {Pixels::rgba16f};
    case VK_FORMAT_R32G32B32A32_SFLOAT:
      return {Pixels::rgba32f};
    case VK_FORMAT_B8G8R8A8_UNORM:
    case VK_FORMAT_R16G16B16A16_UNORM:
    case VK_FORMAT_A2R10G10B10_UNORM_PACK32:
    case VK_FORMAT_A2B10G10R10_UNORM_PACK32:
      return {};
    case VK_FORMAT_R8G8B8A8_SRGB:
    case VK_FORMAT_B8G8R8A8_SRGB:
      return {.decodes_srgb = true};
    default:
      fail<UnsupportedError>(
          "VkFormat {} is not one that an image may have: those are RGBA and BGRA in 8 or 10 bits, "
          "and RGBA in 16 bits or in floats",
          format);
  }
}

}  // namespace

WantedFeatures::WantedFeatures(const pumice_vulkan_gpu& gpu) {
  guarded("asking for features", [&] {
    const auto foreign = foreign_gpu(gpu);
    const DeviceSetup setup = survey(Probe(foreign->physical, foreign->version), 0, Limits::device);
    const auto rest = std::make_shared<FeatureChain>(setup);
    extensions = setup.extensions;
    chain = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = rest->first};
    chain.features.shaderStorageImageWriteWithoutFormat =
        foreign->physical.getFeatures().shaderStorageImageWriteWithoutFormat;
    links = rest;
  });
}

std::shared_ptr<Context> adopt(const pumice_vulkan_device_info& info, int index) {
  require_given(info.device != VK_NULL_HANDLE, "device");
  require_given(info.create_info != nullptr, "create_info");
  require_given(info.queue != VK_NULL_HANDLE, "queue");
  if ((info.lock_queue == nullptr) != (info.unlock_queue == nullptr)) {
    fail<InputError>("only one of lock_queue and unlock_queue is given");
  }
  std::unique_ptr<Context::Impl> context;
  guarded("adopting the device", [&] {
    const auto gpu = foreign_gpu(info.gpu);
    context = std::make_unique<Context::Impl>(setup_for(info, *gpu, index));
    context->device = vk::raii::Device(gpu->physical, info.device);
    context->queues.fill(vk::Queue(info.queue));
    if (info.lock_queue != nullptr) {
      context->lock_queue = std::bind_front(info.lock_queue, info.user);
      context->unlock_queue = std::bind_front(info.unlock_queue, info.user);
    }
    context->format_features = [gpu](vk::Format format) {
      return gpu->physical.getFormatProperties(format).optimalTilingFeatures;
    };
    context->create_allocator(gpu->instance, info.gpu.get_instance_proc_addr, *gpu->physical);
  });
  return std::make_shared<Context>(std::move(context));
}

Buffer wrap_buffer(const std::shared_ptr<Context>& context, VkBuffer buffer, int64_t offset,
                   int64_t bytes) {
  require_given(buffer != VK_NULL_HANDLE, "buffer");
  const int alignment = context->capabilities().target.offset_alignment;
  if (offset < 0 || offset % alignment != 0) {
    fail<InputError>("a tensor's offset in a buffer is {}, but must be a multiple of {}",
                     uint64_t(offset), alignment);
  }
  const Handle<Buffer::Impl> impl = make_handle<Buffer::Impl>(context);
  impl->buffer = buffer;
  impl->offset = offset;
  return {impl, bytes};
}

Image wrap_image(const std::shared_ptr<Context>& context, VkImage image, VkFormat format,
                 VkImageLayout layout) {
  require_given(image != VK_NULL_HANDLE, "image");
  access_by_format(format);
  if (layout == VK_IMAGE_LAYOUT_UNDEFINED || layout == VK_IMAGE_LAYOUT_PREINITIALIZED) {
    fail<InputError>("an image's layout is the one that calls leave it in, so it must be defined");
  }
  const Handle<Image::Impl> impl = make_handle<Image::Impl>(context);
  impl->image = image;
  impl->format = vk::Format(format);
  impl->layout = vk::ImageLayout(layout);
  guarded("creating a view of an image", [&] {
    impl->view = context->impl().device.createImageView({.image = vk::Image(image),
                                                         .viewType = vk::ImageViewType::e2D,
                                                         .format = impl->format,
                                                         .subresourceRange = whole_image});
  });
  return Image(impl);
}

ImageAccess image_access(const Context& context, int format, bool written) {
  using Use = vk::FormatFeatureFlagBits;
  if (!context.capabilities().adopted) {
    fail<InputError>("an input or output can be an image only on an adopted device");
  }
  const ImageAccess access = access_by_format(format);
  if (written && access.decodes_srgb) {
    fail<UnsupportedError>(
        "no kernel can write an sRGB image: give one in the UNORM format, which holds the same "
        "bytes");
  }
  const Context::Impl& impl = context.impl();
  const Use use = written ? Use::eStorageImage : Use::eSampledImage;
  if (!(impl.format_features(vk::Format(format)) & use)) {
    fail<UnsupportedError>("the device cannot {} images of VkFormat {} in a kernel",
                           written ? "write" : "read", format);
  }
  if (written && access.pixels == Pixels::unnamed && !impl.setup.writes_unnamed_formats) {
    fail<UnsupportedError>(
        "writing an image of VkFormat {} takes the feature shaderStorageImageWriteWithoutFormat, "
        "which is not enabled",
        format);
  }
  return written ? access : ImageAccess{.decodes_srgb = access.decodes_srgb};
}

}  // namespace pumice::gpu
