#include "gpu/commands.hpp"

#include <bit>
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

uint64_t place_in(const Buffer& buffer, int64_t offset) {
  return uint64_t(buffer.impl().offset + offset);
}

/// Semaphores as a submission lists them.
struct SignalList {
  explicit SignalList(std::span<const Signal> signals) {
    for (const auto [semaphore, value] : signals) {
      semaphores.emplace_back(std::bit_cast<VkSemaphore>(semaphore));
      values.push_back(value);
      has_timeline |= value != 0;
    }
  }

  uint32_t size() const { return uint32_t(values.size()); }

  std::vector<vk::Semaphore> semaphores;
  std::vector<uint64_t> values;
  bool has_timeline = false;
};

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

  ~Impl() { std::ignore = foreign.release(); }

  const vk::raii::CommandBuffer& current() const {
    return submissions.empty() ? foreign : submissions.back().commands;
  }

  void start(Queue wanted) {
    const DeviceSetup& setup = context.setup;
    queue = context.queues[size_t(wanted)];
    only_copies = queue != context.queues[size_t(Queue::compute)];
    pool = device.createCommandPool(
        {.queueFamilyIndex = only_copies ? setup.transfer_family : setup.queue_family});
    begin();
    separate_from_application();
  }

  /// Its work on the same queue may touch the same memory, at any stage.
  void separate_from_application() const {
    if (!context.setup.capabilities.adopted) return;
    barrier(Stage::eAllCommands, Access::eMemoryWrite, Stage::eAllCommands,
            Access::eMemoryRead | Access::eMemoryWrite);
  }

  void change_layout(const Image& image, vk::ImageLayout from, vk::ImageLayout to) const {
    if (from == to) return;
    const vk::ImageMemoryBarrier transition{
        .srcAccessMask = Access::eMemoryWrite,
        .dstAccessMask = Access::eMemoryRead | Access::eMemoryWrite,
        .oldLayout = from,
        .newLayout = to,
        .srcQueueFamilyIndex = vk::QueueFamilyIgnored,
        .dstQueueFamilyIndex = vk::QueueFamilyIgnored,
        .image = vk::Image(image.impl().image),
        .subresourceRange = whole_image};
    current().pipelineBarrier(Stage::eAllCommands, Stage::eAllCommands, {}, {}, {}, transition);
  }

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
        buffer_infos[i] = vk::DescriptorBufferInfo{handle_of(*descriptor.buffer),
                                                   place_in(*descriptor.buffer, descriptor.offset),
                                                   uint64_t(descriptor.bytes)};
        writes[i].pBufferInfo = &buffer_infos[i];
      }
    }
    device.updateDescriptorSets(writes, {});
  }

  VkResult submit(const Submission& submission, const SignalList& waits,
                  const SignalList& signals) const {
    const auto& vulkan = *device.getDispatcher();
    const auto fence = VkFence(*submission.fence);
    const VkResult reset = vulkan.vkResetFences(VkDevice(*device), 1, &fence);
    if (reset != VK_SUCCESS) return reset;
    const std::vector<vk::PipelineStageFlags> stages(waits.size(), Stage::eAllCommands);
    const vk::TimelineSemaphoreSubmitInfo values{.waitSemaphoreValueCount = waits.size(),
                                                 .pWaitSemaphoreValues = waits.values.data(),
                                                 .signalSemaphoreValueCount = signals.size(),
                                                 .pSignalSemaphoreValues = signals.values.data()};
    const vk::SubmitInfo info{
        .pNext = waits.has_timeline || signals.has_timeline ? &values : nullptr,
        .waitSemaphoreCount = waits.size(),
        .pWaitSemaphores = waits.semaphores.data(),
        .pWaitDstStageMask = stages.data(),
        .commandBufferCount = 1,
        .pCommandBuffers = &*submission.commands,
        .signalSemaphoreCount = signals.size(),
        .pSignalSemaphores = signals.semaphores.data()};
    const std::scoped_lock lock(context.mutex);
    if (context.lock_queue) context.lock_queue();
    const VkResult result =
        vulkan.vkQueueSubmit(VkQueue(queue), 1, &static_cast<const VkSubmitInfo&>(info), fence);
    if (context.unlock_queue) context.unlock_queue();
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
    if (waited != VK_SUCCESS) finished = submitted;
    check(waited, "running commands");
  }

  void start_run() {
    refuse_after_fork();
    if (context.failed) fail<DeviceError>("the device failed earlier: load the model again");
    poll_until = std::chrono::steady_clock::now() + polling_time;
    submitted = finished = 0;
  }

  /// The semaphores are those of the whole run.
  void submit_next(std::span<const Signal> waits, std::span<const Signal> signals) {
    const VkResult result =
        submit(submissions[submitted], SignalList(submitted == 0 ? waits : waits.first(0)),
               SignalList(submitted + 1 == submissions.size() ? signals : signals.first(0)));
    // What was submitted must end before the caller frees what it uses.
    if (result != VK_SUCCESS) finish_all();
    check(result, "submitting commands");
    ++submitted;
  }

  void finish_all() {
    while (finished < submitted) finish_oldest();
  }

  Context::Impl& context;
  const vk::raii::Device& device;
  vk::Queue queue;
  bool only_copies = false;
  vk::raii::CommandPool pool = nullptr;
  /// The application's, where there are no submissions.
  vk::raii::CommandBuffer foreign = nullptr;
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
    impl_->start(Queue::compute);
    if (timestamps == 0) return;
    impl_->queries = impl_->device.createQueryPool(
        {.queryType = vk::QueryType::eTimestamp, .queryCount = uint32_t(timestamps)});
    impl_->current().resetQueryPool(*impl_->queries, 0, timestamps);
  });
}

Commands::Commands(const std::shared_ptr<Context>& context, Queue queue)
    : impl_(make_handle<Impl>(context)) {
  guarded(recording, [&] { impl_->start(queue); });
}

Commands Commands::inside(const std::shared_ptr<Context>& context, void* command_buffer) {
  Handle<Impl> impl = make_handle<Impl>(context);
  impl->foreign = vk::raii::CommandBuffer(
      impl->device, static_cast<VkCommandBuffer>(command_buffer), VK_NULL_HANDLE);
  impl->separate_from_application();
  return Commands(std::move(impl));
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

void Commands::acquire(const Image& image, bool read) {
  impl_->change_layout(image, read ? image.impl().layout : vk::ImageLayout::eUndefined,
                       vk::ImageLayout::eGeneral);
}

void Commands::release(const Image& image) {
  impl_->change_layout(image, vk::ImageLayout::eGeneral, image.impl().layout);
}

void Commands::copy(const Buffer& from, int64_t from_offset, const Buffer& to, int64_t to_offset,
                    int64_t bytes) {
  const vk::BufferCopy region{place_in(from, from_offset), place_in(to, to_offset),
                              uint64_t(bytes)};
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

void Commands::grid_barrier() {
  impl_->barrier(Stage::eComputeShader, Access::eShaderWrite,
                 Stage::eDrawIndirect | Stage::eComputeShader,
                 Access::eIndirectCommandRead | Access::eShaderRead | Access::eShaderWrite);
}

void Commands::split() {
  if (impl_->submissions.empty()) return;
  guarded(recording, [&] {
    impl_->current().end();
    impl_->begin();
  });
}

bool Commands::is_split() const { return impl_->submissions.size() > 1; }

void Commands::timestamp() {
  impl_->current().writeTimestamp(Stage::eBottomOfPipe, *impl_->queries, impl_->timestamps++);
}

void Commands::end() {
  if (impl_->ended) return;
  guarded(recording, [&] {
    if (impl_->only_copies) {
      impl_->barrier(Stage::eTransfer, Access::eTransferWrite, Stage::eHost, Access::eHostRead);
    } else {
      impl_->barrier(work_stages, work_writes, Stage::eHost, Access::eHostRead);
    }
    impl_->separate_from_application();
    if (!impl_->submissions.empty()) impl_->current().end();
    impl_->ended = true;
  });
}

void Commands::run() {
  Impl& run = *impl_;
  run.start_run();
  end();
  while (run.submitted < run.submissions.size() && !platform::interrupted()) {
    run.submit_next({}, {});
    if (run.submitted - run.finished == most_in_flight) run.finish_oldest();
  }
  run.finish_all();
  if (run.submitted < run.submissions.size()) platform::throw_interrupted();
  throw_validation_messages();
}

void Commands::submit(std::span<const Signal> waits, std::span<const Signal> signals) {
  impl_->start_run();
  end();
  while (impl_->submitted < impl_->submissions.size()) impl_->submit_next(waits, signals);
}

bool Commands::is_running() const {
  const Impl& run = *impl_;
  if (run.finished == run.submitted) return false;
  const auto last = VkFence(*run.submissions[run.submitted - 1].fence);
  return run.device.getDispatcher()->vkGetFenceStatus(VkDevice(*run.device), last) == VK_NOT_READY;
}

void Commands::wait() {
  Impl& run = *impl_;
  run.poll_until = std::chrono::steady_clock::now() + polling_time;
  while (run.finished < run.submitted) {
    if (run.finished > 0) platform::stop_if_interrupted();
    run.finish_oldest();
  }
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
