#include <bit>

#include "gpu/vulkan.hpp"

namespace pumice::gpu {
namespace {

VmaAllocationCreateInfo allocation_for(Memory memory, const Context& context) {
  switch (memory) {
    case Memory::upload:
      return {.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT |
                       VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT,
              .usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
    case Memory::host:
      return {
          .flags = VMA_ALLOCATION_CREATE_MAPPED_BIT | VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT,
          .usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST};
    default:
      if (shares_host_memory(context.capabilities().device)) {
        return {.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
      }
      // Required, as host memory would make a model on a card many times slower in silence.
      return {.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE,
              .requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  }
}

void check_allocation(VkResult result, const Context& context, int64_t bytes) {
  if (result == VK_SUCCESS) return;
  check(result, fmt::format("allocating {} bytes, with {} available on the device", bytes,
                            context.available_bytes()));
}

vk::Format format_for(int texel_bytes) {
  if (texel_bytes == 4) return vk::Format::eR32Uint;
  return texel_bytes == 8 ? vk::Format::eR32G32Uint : vk::Format::eR32G32B32A32Uint;
}

vk::DescriptorType to_vulkan(DescriptorType type) {
  switch (type) {
    case DescriptorType::uniform_buffer:
      return vk::DescriptorType::eUniformBuffer;
    case DescriptorType::sampled_image:
      return vk::DescriptorType::eSampledImage;
    case DescriptorType::storage_texel_buffer:
      return vk::DescriptorType::eStorageTexelBuffer;
    case DescriptorType::storage_image:
      return vk::DescriptorType::eStorageImage;
    default:
      return vk::DescriptorType::eStorageBuffer;
  }
}

void create_layouts(const vk::raii::Device& device, const PipelineSpec& spec,
                    Pipeline::Impl& pipeline) {
  constexpr auto compute = vk::ShaderStageFlagBits::eCompute;
  std::vector<vk::DescriptorSetLayoutBinding> bindings;
  for (const DescriptorType type : spec.bindings) {
    pipeline.types.push_back(to_vulkan(type));
    bindings.push_back({uint32_t(bindings.size()), pipeline.types.back(), 1, compute});
  }
  pipeline.set_layout = device.createDescriptorSetLayout(
      {.bindingCount = uint32_t(bindings.size()), .pBindings = bindings.data()});
  const vk::PushConstantRange range{compute, 0, uint32_t(spec.push_constant_bytes)};
  pipeline.layout = device.createPipelineLayout({.setLayoutCount = 1,
                                                 .pSetLayouts = &*pipeline.set_layout,
                                                 .pushConstantRangeCount = range.size > 0 ? 1U : 0U,
                                                 .pPushConstantRanges = &range});
}

vk::raii::Pipeline build(const Context::Impl& context, const PipelineSpec& spec,
                         vk::PipelineLayout layout, const vk::raii::PipelineCache& cache) {
  vk::PipelineShaderStageCreateInfo stage{.stage = vk::ShaderStageFlagBits::eCompute,
                                          .pName = "main"};
  const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo size{
      .requiredSubgroupSize = uint32_t(spec.subgroup_size)};
  if (spec.subgroup_size > 1) {
    stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups;
    if (context.setup.can_require_subgroup_size) stage.pNext = &size;
  }
  vk::PipelineCreateFlags flags = vk::PipelineCreateFlagBits::eDispatchBase;
  if (context.setup.pipeline_statistics) flags |= vk::PipelineCreateFlagBits::eCaptureStatisticsKHR;
  try {
    const auto module = context.device.createShaderModule(
        {.codeSize = spec.spirv.size_bytes(), .pCode = spec.spirv.data()});
    stage.module = *module;
    return context.device.createComputePipeline(cache,
                                                {.flags = flags, .stage = stage, .layout = layout});
  } catch (const vk::SystemError& error) {
    const auto result = vk::Result(error.code().value());
    if (result == vk::Result::eErrorOutOfHostMemory ||
        result == vk::Result::eErrorOutOfDeviceMemory || result == vk::Result::eErrorDeviceLost) {
      throw;
    }
    fail<PipelineError>("the driver could not build it ({})", vk::to_string(result));
  }
}

}  // namespace

uint64_t new_id() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

Buffer::Buffer(Handle<Impl> impl, int64_t bytes)
    : impl_(std::move(impl)), size_(bytes), id_(new_id()) {}

Buffer::Buffer(const std::shared_ptr<Context>& context, int64_t bytes, Memory memory,
               bool any_queue)
    : Buffer(make_handle<Impl>(context), bytes) {
  if (const int64_t most = context->capabilities().allocation_bytes; bytes > most) {
    fail<DeviceError>("a buffer of {} bytes is needed, but the device's largest is {}", bytes,
                      most);
  }
  VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                          .size = VkDeviceSize(bytes),
                          .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                   VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                   VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (memory == Memory::upload) {
    info.usage |= VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;
  }
  if (memory == Memory::host) info.usage |= VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT;
  const DeviceSetup& setup = context->impl().setup;
  const std::array families{setup.queue_family, setup.transfer_family};
  if (any_queue && setup.transfer_queues > 0) {
    info.sharingMode = VK_SHARING_MODE_CONCURRENT;
    info.queueFamilyIndexCount = families.size();
    info.pQueueFamilyIndices = families.data();
  }
  const VmaAllocationCreateInfo wanted = allocation_for(memory, *context);
  VmaAllocationInfo got{};
  VkBuffer buffer = VK_NULL_HANDLE;
  check_allocation(
      vmaCreateBuffer(impl_->allocator, &info, &wanted, &buffer, &impl_->allocation, &got),
      *context, bytes);
  impl_->buffer = buffer;
  mapped_ = static_cast<std::byte*>(got.pMappedData);
  throw_validation_messages();
}

bool Buffer::is_foreign() const { return impl_->allocation == nullptr; }

bool Buffer::overlaps(const Buffer& other) const {
  return impl_->buffer == other.impl_->buffer &&
         impl_->offset < other.impl_->offset + other.size_ &&
         other.impl_->offset < impl_->offset + size_;
}

void Buffer::flush() const {
  check(vmaFlushAllocation(impl_->allocator, impl_->allocation, 0, VK_WHOLE_SIZE),
        "writing to the device");
}

void Buffer::invalidate() const {
  check(vmaInvalidateAllocation(impl_->allocator, impl_->allocation, 0, VK_WHOLE_SIZE),
        "reading from the device");
}

TexelView::TexelView(const std::shared_ptr<Context>& context, const Buffer& buffer, int64_t offset,
                     int64_t bytes)
    : impl_(make_handle<Impl>(context)) {
  guarded("creating a view of a buffer", [&] {
    impl_->view =
        context->impl().device.createBufferView({.buffer = vk::Buffer(buffer.impl().buffer),
                                                 .format = vk::Format::eR32Uint,
                                                 .offset = uint64_t(offset),
                                                 .range = uint64_t(bytes)});
  });
}

Image::Image(const std::shared_ptr<Context>& context, int texel_bytes, int64_t width,
             int64_t height)
    : impl_(make_handle<Impl>(context)) {
  if (const int most = context->capabilities().target.texture_size;
      std::max(width, height) > most) {
    fail<DeviceError>("a texture of {} by {} is needed, but the limit is {}", width, height, most);
  }
  using Usage = vk::ImageUsageFlagBits;
  const vk::ImageCreateInfo info{.imageType = vk::ImageType::e2D,
                                 .format = format_for(texel_bytes),
                                 .extent = {uint32_t(width), uint32_t(height), 1},
                                 .mipLevels = 1,
                                 .arrayLayers = 1,
                                 .usage = Usage::eStorage | Usage::eSampled | Usage::eTransferDst};
  const VmaAllocationCreateInfo wanted = allocation_for(Memory::device, *context);
  VkImage image = VK_NULL_HANDLE;
  check_allocation(vmaCreateImage(impl_->allocator, &static_cast<const VkImageCreateInfo&>(info),
                                  &wanted, &image, &impl_->allocation, nullptr),
                   *context, width * height * texel_bytes);
  impl_->image = image;
  impl_->format = info.format;
  guarded("creating a texture", [&] {
    impl_->view = context->impl().device.createImageView({.image = vk::Image(image),
                                                          .viewType = vk::ImageViewType::e2D,
                                                          .format = info.format,
                                                          .subresourceRange = whole_image});
  });
}

uint64_t Image::id() const { return impl_->id; }
int Image::format() const { return int(impl_->format); }
bool Image::overlaps(const Image& other) const { return impl_->image == other.impl_->image; }

struct Semaphore::Impl {
  explicit Impl(Context::Impl& /*context*/) {}

  vk::raii::Semaphore semaphore = nullptr;
};

Semaphore::Semaphore(const std::shared_ptr<Context>& context) : impl_(make_handle<Impl>(context)) {
  guarded("creating a semaphore",
          [&] { impl_->semaphore = context->impl().device.createSemaphore({}); });
}

Signal Semaphore::signal() const {
  return {std::bit_cast<uint64_t>(VkSemaphore(*impl_->semaphore))};
}

Pipeline::Pipeline(const std::shared_ptr<Context>& context, const PipelineSpec& spec,
                   std::vector<std::byte>& cache)
    : impl_(make_handle<Impl>(context)) {
  guarded("creating a pipeline", [&] {
    const vk::raii::Device& device = context->impl().device;
    create_layouts(device, spec, *impl_);
    const auto driver_cache =
        device.createPipelineCache({.initialDataSize = cache.size(), .pInitialData = cache.data()});
    impl_->pipeline = build(context->impl(), spec, *impl_->layout, driver_cache);
    if (context->impl().setup.pipeline_statistics) {
      impl_->statistics = read_statistics(device, *impl_->pipeline);
    }
    const std::vector<uint8_t> data = driver_cache.getData();
    const auto bytes = std::as_bytes(std::span(data));
    cache.assign(bytes.begin(), bytes.end());
  });
}

const PipelineStatistics& Pipeline::statistics() const { return impl_->statistics; }

}  // namespace pumice::gpu
