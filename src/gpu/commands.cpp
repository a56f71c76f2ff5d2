#include "gpu/commands.hpp"

#include <chrono>

#include "gpu/vulkan.hpp"
#include "platform/interrupt.hpp"

namespace pumice::gpu {
namespace {

using namespace std::chrono_literals;
using Access = vk::AccessFlagBits;
using Stage = vk::PipelineStageFlagBits;

// On an H100 a dispatch returns in 22 us when the fence is polled, and in 45 us when the thread
// blocks. Past a few milliseconds that difference no longer pays for a busy core.
constexpr auto polling_time = 3ms;
constexpr auto hardware_timeout = 2min;
constexpr auto software_timeout = 60min;

// Enough to keep the device busy. What has been submitted cannot be interrupted.
constexpr size_t most_in_flight = 3;

constexpr uint32_t sets_per_pool = 128;
// More of each type than any one pipeline binds.
constexpr uint32_t descriptors_per_pool = 512;

constexpr std::string_view recording = "recording commands";
constexpr vk::PipelineStageFlags work_stages = Stage::eComputeShader | Stage::eTransfer;
constexpr vk::AccessFlags work_writes = Access::eShaderWrite | Access::eTransferWrite;
constexpr vk::AccessFlags work_accesses = work_writes | Access::eShaderRead | Access::eTransferRead;

vk::Buffer handle_of(const Buffer& buffer) { return vk::Buffer(buffer.impl().buffer); }

// Beyond a limit, drivers may do anything. Under limits=minimum most would just work, and hide what
// a weaker device would make of it.
void check_range(const Descriptor& descriptor, vk::DescriptorType type, const Target& target) {
  const auto& [buffer, offset, bytes, image, texels] = descriptor;
  if (image != nullptr || texels != nullptr) return;
  const int64_t most =
      type == vk::DescriptorType::eUniformBuffer ? target.uniform_bytes : target.binding_bytes;
  if (bytes <= 0 || bytes > most || offset < 0 || offset % target.offset_alignment != 0 ||
      offset + bytes > buffer->size()) {
    fail<DeviceError>(
        "a dispatch binds {} bytes at offset {} of {}, but the limits are {} bytes at multiples "
        "of {}",
        bytes, offset, buffer->size(), most, target.offset_alignment);
  }
}

}  // namespace

void check_grid(const Grid& grid, const Target& target) {
  if (std::ranges::max(grid) <= target.max_groups) return;
  fail<DeviceError>("a dispatch has {} by {} by {} groups, but the limit is {} along each axis",
                    grid[0], grid[1], grid[2], target.max_groups);
}

struct Submission {
  vk::raii::CommandBuffer commands;
  vk::raii::Fence fence;
};

struct Commands::Impl {
  explicit Impl(Context::Impl& context) : context(context), device(context.device) {}

  const vk::raii::CommandBuffer& current() const { return submissions.back().commands; }

  void begin() {
    auto buffers = device.allocateCommandBuffers({.commandPool = *pool, .commandBufferCount = 1});
    submissions.push_back({std::move(buffers.front()), device.createFence({})});
    current().begin({});
    bound = nullptr;
  }

  void barrier(vk::PipelineStageFlags from, vk::AccessFlags writes, vk::PipelineStageFlags to,
               vk::AccessFlags accesses) const {
    const vk::MemoryBarrier memory{.srcAccessMask = writes, .dstAccessMask = accesses};
    current().pipelineBarrier(from, to, {}, memory, {}, {});
  }

  void add_descriptor_pool() {
    using Type = vk::DescriptorType;
    const std::array<vk::DescriptorPoolSize, 5> sizes{
        {{Type::eStorageBuffer, descriptors_per_pool},
         {Type::eUniformBuffer, sets_per_pool},
         {Type::eStorageTexelBuffer, sets_per_pool},
         {Type::eSampledImage, descriptors_per_pool},
         {Type::eStorageImage, descriptors_per_pool}}};
    descriptor_pools.push_back(device.createDescriptorPool(
        {.maxSets = sets_per_pool, .poolSizeCount = sizes.size(), .pPoolSizes = sizes.data()}));
    sets_left = sets_per_pool;
    descriptors_left = descriptors_per_pool;
  }

  /// The set goes when its pool does.
  vk::DescriptorSet allocate_set(const Pipeline::Impl& pipeline) {
    if (sets_left == 0 || descriptors_left < pipeline.types.size()) add_descriptor_pool();
    --sets_left;
    descriptors_left -= pipeline.types.size();
    return device
        .allocateDescriptorSets({.descriptorPool = *descriptor_pools.back(),
                                 .descriptorSetCount = 1,
                                 .pSetLayouts = &*pipeline.set_layout})
        .front()
        .release();
  }

  void write_set(vk::DescriptorSet set, const Pipeline::Impl& pipeline,
                 std::span<const Descriptor> descriptors) {
    writes.resize(descriptors.size());
    buffer_infos.resize(descriptors.size());
    image_infos.resize(descriptors.size());
    for (uint32_t i = 0; i < descriptors.size(); ++i) {
      const Descriptor& descriptor = descriptors[i];
      check_range(descriptor, pipeline.types[i], context.setup.capabilities.target);
      writes[i] = vk::WriteDescriptorSet{.dstSet = set,
                                         .dstBinding = i,
                                         .descriptorCount = 1,
                                         .descriptorType = pipeline.types[i]};
      if (descriptor.texels != nullptr) {
        writes[i].pTexelBufferView = &*descriptor.texels->impl().view;
      } else if (descriptor.image != nullptr) {
        image_infos[i] = vk::DescriptorImageInfo{.imageView = *descriptor.image->impl().view,
                                                 .imageLayout = vk::ImageLayout::eGeneral};
        writes[i].pImageInfo = &image_infos[i];
      } else {
        buffer_infos[i] = vk::DescriptorBufferInfo{
            handle_of(*descriptor.buffer), uint64_t(descriptor.offset), uint64_t(descriptor.bytes)};
        writes[i].pBufferInfo = &buffer_infos[i];
      }
    }
    device.updateDescriptorSets(writes, {});
  }

  VkResult submit(const Submission& submission) const {
    const auto& vulkan = *device.getDispatcher();
    const auto fence = VkFence(*submission.fence);
    const VkResult reset = vulkan.vkResetFences(VkDevice(*device), 1, &fence);
    if (reset != VK_SUCCESS) return reset;
    const vk::SubmitInfo info{.commandBufferCount = 1, .pCommandBuffers = &*submission.commands};
    const std::scoped_lock lock(context.mutex);
    const VkResult result = vulkan.vkQueueSubmit(VkQueue(*context.queue), 1,
                                                 &static_cast<const VkSubmitInfo&>(info), fence);
    if (result == VK_ERROR_DEVICE_LOST) context.failed = true;
    return result;
  }

  VkResult wait(const Submission& submission) const {
    const auto& vulkan = *device.getDispatcher();
    const auto fence = VkFence(*submission.fence);
    // A software device needs the core that polling would take.
    const bool software = context.setup.capabilities.target.software;
    while (!software && std::chrono::steady_clock::now() < poll_until) {
      const VkResult status = vulkan.vkGetFenceStatus(VkDevice(*device), fence);
      if (status != VK_NOT_READY) return status;
    }
    const std::chrono::nanoseconds timeout = software ? software_timeout : hardware_timeout;
    return vulkan.vkWaitForFences(VkDevice(*device), 1, &fence, VK_TRUE, timeout.count());
  }

  void finish_oldest() {
    const VkResult waited = wait(submissions[finished]);
    for (size_t i = finished++; waited != VK_SUCCESS && i < submitted; ++i) {
      context.abandon(*submissions[i].fence);
    }
    check(waited, "running commands");
  }

  Context::Impl& context;
  const vk::raii::Device& device;
  vk::raii::CommandPool pool = nullptr;
  std::vector<vk::raii::DescriptorPool> descriptor_pools;
  size_t sets_left = 0;
  size_t descriptors_left = 0;
  vk::raii::QueryPool queries = nullptr;
  uint32_t timestamps = 0;
  std::vector<Submission> submissions;
  const Pipeline::Impl* bound = nullptr;
  bool ended = false;

  // How far the current run has got.
  size_t submitted = 0;
  size_t finished = 0;
  VkResult submit_result = VK_SUCCESS;
  std::chrono::steady_clock::time_point poll_until;

  // Kept between calls of `write_set` to spare allocations.
  std::vector<vk::WriteDescriptorSet> writes;
  std::vector<vk::DescriptorBufferInfo> buffer_infos;
  std::vector<vk::DescriptorImageInfo> image_infos;
};

Commands::Commands(const std::shared_ptr<Context>& context, int timestamps)
    : impl_(make_handle<Impl>(context)) {
  const DeviceSetup& setup = impl_->context.setup;
  if (timestamps > 0 && setup.timestamp_bits == 0) {
    fail<UnsupportedError>("{} cannot time its work", setup.capabilities.device.name);
  }
  guarded(recording, [&] {
    impl_->pool = impl_->device.createCommandPool({.queueFamilyIndex = setup.queue_family});
    impl_->begin();
    if (timestamps == 0) return;
    impl_->queries = impl_->device.createQueryPool(
        {.queryType = vk::QueryType::eTimestamp, .queryCount = uint32_t(timestamps)});
    impl_->current().resetQueryPool(*impl_->queries, 0, timestamps);
  });
}

void Commands::initialize(const Image& image) {
  const vk::ImageMemoryBarrier transition{.dstAccessMask = work_accesses,
                                          .oldLayout = vk::ImageLayout::eUndefined,
                                          .newLayout = vk::ImageLayout::eGeneral,
                                          .srcQueueFamilyIndex = vk::QueueFamilyIgnored,
                                          .dstQueueFamilyIndex = vk::QueueFamilyIgnored,
                                          .image = vk::Image(image.impl().image),
                                          .subresourceRange = whole_image};
  impl_->current().pipelineBarrier(Stage::eTopOfPipe, work_stages, {}, {}, {}, transition);
}

void Commands::copy(const Buffer& from, int64_t from_offset, const Buffer& to, int64_t to_offset,
                    int64_t bytes) {
  const vk::BufferCopy region{uint64_t(from_offset), uint64_t(to_offset), uint64_t(bytes)};
  if (bytes > 0) impl_->current().copyBuffer(handle_of(from), handle_of(to), region);
}

void Commands::clear(const Buffer& buffer) {
  impl_->current().fillBuffer(handle_of(buffer), 0, vk::WholeSize, 0);
}

void Commands::poison(const Buffer& buffer) {
  impl_->current().fillBuffer(handle_of(buffer), 0, vk::WholeSize, ~0U);
}

void Commands::poison(const Image& image) {
  const vk::ClearColorValue ones{.uint32 = {{~0U, ~0U, ~0U, ~0U}}};
  impl_->current().clearColorImage(vk::Image(image.impl().image), vk::ImageLayout::eGeneral, ones,
                                   whole_image);
}

void Commands::bind(const Pipeline& pipeline, std::span<const Descriptor> descriptors,
                    std::span<const int32_t> push_constants) {
  guarded(recording, [&] {
    constexpr auto compute = vk::PipelineBindPoint::eCompute;
    const Pipeline::Impl& wanted = pipeline.impl();
    const vk::raii::CommandBuffer& commands = impl_->current();
    const vk::DescriptorSet set = impl_->allocate_set(wanted);
    impl_->write_set(set, wanted, descriptors);
    if (std::exchange(impl_->bound, &wanted) != &wanted) {
      commands.bindPipeline(compute, *wanted.pipeline);
    }
    commands.bindDescriptorSets(compute, *wanted.layout, 0, set, {});
    if (push_constants.empty()) return;
    commands.pushConstants<int32_t>(*wanted.layout, vk::ShaderStageFlagBits::eCompute, 0,
                                    {uint32_t(push_constants.size()), push_constants.data()});
  });
}

void Commands::dispatch(Grid grid) {
  check_grid(grid, impl_->context.setup.capabilities.target);
  impl_->current().dispatch(grid[0], grid[1], grid[2]);
}

void Commands::dispatch_row(uint32_t width, uint32_t y) {
  check_grid({width, y + 1, 1}, impl_->context.setup.capabilities.target);
  impl_->current().dispatchBase(0, y, 0, width, 1, 1);
}

void Commands::dispatch(const Buffer& grids, int64_t offset) {
  impl_->current().dispatchIndirect(handle_of(grids), offset);
}

void Commands::barrier() { impl_->barrier(work_stages, work_writes, work_stages, work_accesses); }

void Commands::compute_barrier() {
  impl_->barrier(Stage::eComputeShader, Access::eShaderWrite, Stage::eComputeShader,
                 Access::eShaderRead | Access::eShaderWrite);
}

void Commands::split() {
  guarded(recording, [&] {
    impl_->current().end();
    impl_->begin();
  });
}

bool Commands::is_split() const { return impl_->submissions.size() > 1; }

void Commands::timestamp() {
  impl_->current().writeTimestamp(Stage::eBottomOfPipe, *impl_->queries, impl_->timestamps++);
}

void Commands::submit() {
  refuse_after_fork();
  if (impl_->context.failed) fail<DeviceError>("the device failed earlier: load the model again");
  if (!impl_->ended) {
    guarded(recording, [&] {
      impl_->barrier(work_stages, work_writes, Stage::eHost, Access::eHostRead);
      impl_->current().end();
      impl_->ended = true;
    });
  }
  Impl& run = *impl_;
  run.poll_until = std::chrono::steady_clock::now() + polling_time;
  run.submitted = run.finished = 0;
  run.submit_result = VK_SUCCESS;
  while (run.submitted < run.submissions.size() && !platform::interrupted()) {
    run.submit_result = run.submit(run.submissions[run.submitted]);
    if (run.submit_result != VK_SUCCESS) break;
    if (++run.submitted - run.finished == most_in_flight) run.finish_oldest();
  }
}

void Commands::wait() {
  Impl& run = *impl_;
  // Even after a failure, what was submitted must end before the caller frees what it uses.
  while (run.finished < run.submitted) run.finish_oldest();
  check(run.submit_result, "submitting commands");
  if (run.submitted < run.submissions.size()) platform::throw_interrupted();
  throw_validation_messages();
}

std::vector<double> Commands::times() const {
  std::vector<double> times;
  if (impl_->timestamps == 0) return times;
  guarded("reading timestamps", [&] {
    const DeviceSetup& setup = impl_->context.setup;
    const uint32_t count = impl_->timestamps;
    const auto [result, ticks] = impl_->queries.getResults<uint64_t>(
        0, count, count * sizeof(uint64_t), sizeof(uint64_t), vk::QueryResultFlagBits::e64);
    check(VkResult(result), "reading timestamps");
    const uint64_t mask = ~uint64_t{0} >> (64 - setup.timestamp_bits);
    for (const uint64_t tick : ticks) {
      times.push_back(double((tick - ticks[0]) & mask) * setup.timestamp_nanoseconds / 1000);
    }
  });
  return times;
}

}  // namespace pumice::gpu
