#include "runtime/call/ports.hpp"

#include <fmt/ranges.h>

#include <cstring>

#include "ir/fail.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/memory/host_copy.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::runtime {
namespace {

// Where the device has memory of its own, a copy and its barrier cost a few microseconds, but move
// data faster than the host's writes or a kernel's do across the bus. Up to these sizes the host
// writes an input straight to the device, and a kernel an output straight to the host.
constexpr int64_t direct_input_bytes = 256 << 10;
constexpr int64_t direct_output_bytes = 64 << 10;

// A recorded copy has a fixed size, so sizes are rounded up to this step. Copying that much extra
// takes about 10 us, far less than recording again for a new size.
constexpr int64_t copy_step = 512 << 10;

constexpr size_t idle_outputs = 4;

const gpu::Buffer& host_side(const Route& route) {
  return route.staging != nullptr ? *route.staging : *route.bound;
}

}  // namespace

Ports::Ports(std::shared_ptr<OpenDevice> device, const Graph& graph, bool poison)
    : device_(std::move(device)), poison_(poison) {
  for (const Endpoint& input : graph.inputs) inputs_.push_back({input});
  for (const Endpoint& output : graph.outputs) outputs_.push_back({output});
  for (const StateTensor& state : graph.states) {
    if (state.name.empty()) stacks_.push_back({{.node = state.before}});
  }
}

void Ports::route_through_host(Buffers& buffers, int64_t bytes, int64_t room, int64_t direct_limit,
                               gpu::Memory direct_memory) {
  const auto at_least = [&](gpu::Buffer& buffer, int64_t size, gpu::Memory memory) {
    if (buffer.size() < size) {
      buffer = {};
      buffer = gpu::Buffer(device_->context, size, memory, &buffer != &buffers.direct);
    }
    return &buffer;
  };
  if (device_->capabilities().unified) direct_limit = room;
  if (bound_size(bytes) <= direct_limit) {
    buffers.route = {at_least(buffers.direct, std::min(room, direct_limit), direct_memory)};
  } else {
    buffers.route = {at_least(buffers.staged, room, gpu::Memory::device),
                     at_least(buffers.staging, room, gpu::Memory::host),
                     std::min(room, align_up(with_headroom(bound_size(bytes)), copy_step))};
  }
}

void Ports::open_input(Buffers& buffers, const Tensor& input, const Plan& plan) {
  buffers.route = {};
  if (!plan.is_read(buffers.endpoint.node)) return;
  buffers.route = {.bound = TensorAccess::buffer_on(input, *device_),
                   .image = TensorAccess::image_of(input)};
  if (input.resident()) return;

  const auto bytes = int64_t(input.bytes());
  route_through_host(buffers, bytes, plan.room(buffers.endpoint.node), direct_input_bytes,
                     gpu::Memory::upload);
  const gpu::Buffer& buffer = host_side(buffers.route);
  copy_on_host(buffer.mapped(), input.data(), bytes);
  if (poison_) std::memset(buffer.mapped() + bytes, 0xff, buffer.size() - bytes);
  buffer.flush();
}

Tensor Ports::open_output(size_t place, const Invocation& invocation, const Plan& plan) {
  Buffers& buffers = outputs_[place];
  const auto& [port, node] = buffers.endpoint;
  const std::vector<int64_t>& symbols = invocation.symbols;
  std::vector<int64_t> shape = evaluate(port.shape, symbols);
  const int64_t room = plan.room(node);
  const Tensor* given =
      place < invocation.destinations.size() ? &invocation.destinations[place] : nullptr;
  if (given != nullptr && given->shape() != shape) {
    fail<InputError>("output '{}': got a tensor of [{}], but the model gives [{}]", port.name,
                     fmt::join(given->shape(), ", "), fmt::join(shape, ", "));
  }
  if (given != nullptr && given->resident()) {
    buffers.route = {.bound = TensorAccess::buffer_on(*given, *device_),
                     .image = TensorAccess::image_of(*given),
                     .is_given = true};
    return *given;
  }
  if (!invocation.resident[place]) {
    Tensor output = given != nullptr
                        ? *given
                        : TensorAccess::for_result(port.dtype, std::move(shape), *device_);
    // Kernels should not read across the bus.
    route_through_host(buffers, int64_t(output.bytes()), room,
                       plan.is_read(node) ? 0 : direct_output_bytes, gpu::Memory::host);
    return output;
  }
  if (!buffers.pool)
    buffers.pool = std::make_shared<Pool>(device_->context, idle_outputs, INT64_MAX);
  const int64_t bytes = bound_size(plan.program().tensors[node].bytes().evaluate(symbols));
  // The caller may keep this buffer for long, so it gets only a little of the room to spare.
  auto buffer = buffers.pool->acquire(bytes, std::min(room, with_headroom(bytes) + (64 << 10)));
  buffers.route = {buffer.get()};
  return TensorAccess::resident(port.dtype, std::move(shape), device_, std::move(buffer));
}

std::vector<Tensor> Ports::open(const Invocation& invocation, const Plan& plan) {
  for (size_t i = 0; i < inputs_.size(); ++i) open_input(inputs_[i], invocation.inputs[i], plan);
  for (size_t i = 0; i < stacks_.size(); ++i) {
    stacks_[i].route = {TensorAccess::buffer_on(invocation.stacks[i], *device_)};
  }
  std::vector<Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    outputs.push_back(open_output(i, invocation, plan));
  }
  return outputs;
}

void Ports::append_key(std::vector<uint64_t>& key) const {
  const auto id = [](const gpu::Buffer* buffer) { return buffer != nullptr ? buffer->id() : 0; };
  for (const auto* side : {&inputs_, &outputs_, &stacks_}) {
    for (const Buffers& buffers : *side) {
      const Route& route = buffers.route;
      key.insert(key.end(), {route.image != nullptr ? route.image->id() : id(route.bound),
                             id(route.staging), uint64_t(route.copy_bytes), route.is_given});
    }
  }
}

void Ports::locate(Locations& locations) const {
  for (const auto* side : {&inputs_, &outputs_, &stacks_}) {
    for (const Buffers& buffers : *side) {
      const gpu::Buffer* bound = buffers.route.bound;
      if (bound != nullptr) locations[buffers.endpoint.node] = {bound, 0, bound->size()};
      locations[buffers.endpoint.node].image = buffers.route.image;
    }
  }
}

std::vector<const gpu::Image*> Ports::input_images() const {
  std::vector<const gpu::Image*> images;
  for (const Buffers& buffers : inputs_) {
    const gpu::Image* image = buffers.route.image;
    const auto is_same = [&](const gpu::Image* other) { return image->overlaps(*other); };
    if (image != nullptr && std::ranges::none_of(images, is_same)) images.push_back(image);
  }
  return images;
}

void Ports::record_entry(gpu::Commands& commands, bool uploads) const {
  for (const gpu::Image* image : input_images()) commands.acquire(*image, true);
  for (const Buffers& buffers : outputs_) {
    const Route& route = buffers.route;
    if (route.image != nullptr) commands.acquire(*route.image, false);
    // An earlier call may yet need what the caller's tensor holds.
    if (poison_ && !route.is_given) commands.poison(*route.bound);
  }
  if (uploads) record_uploads(commands);
  // The caller has poisoned the arena, which needs the barrier too.
  if (poison_ || (uploads && upload_bytes() > 0)) commands.barrier();
}

void Ports::record_exit(gpu::Commands& commands, bool downloads) const {
  for (const gpu::Image* image : input_images()) commands.release(*image);
  for (const Buffers& buffers : outputs_) {
    if (buffers.route.image != nullptr) commands.release(*buffers.route.image);
  }
  if (!downloads || download_bytes() == 0) return;
  commands.barrier();
  record_downloads(commands);
}

int64_t Ports::upload_bytes() const {
  int64_t bytes = 0;
  for (const Buffers& buffers : inputs_) bytes += buffers.route.copy_bytes;
  return bytes;
}

int64_t Ports::download_bytes() const {
  int64_t bytes = 0;
  for (const Buffers& buffers : outputs_) bytes += buffers.route.copy_bytes;
  return bytes;
}

void Ports::record_uploads(gpu::Commands& commands) const {
  for (const Buffers& buffers : inputs_) {
    const Route& route = buffers.route;
    if (route.staging != nullptr)
      commands.copy(*route.staging, 0, *route.bound, 0, route.copy_bytes);
  }
}

void Ports::record_downloads(gpu::Commands& commands) const {
  for (const Buffers& buffers : outputs_) {
    const Route& route = buffers.route;
    if (route.staging != nullptr)
      commands.copy(*route.bound, 0, *route.staging, 0, route.copy_bytes);
  }
}

void Ports::recall(std::vector<Tensor>& inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].resident()) continue;
    Tensor copy(inputs[i].dtype(), inputs[i].shape());
    if (const Route& route = inputs_[i].route; route.bound != nullptr) {
      std::memcpy(copy.mutable_data(), host_side(route).mapped(), copy.bytes());
    }
    inputs[i] = std::move(copy);
  }
}

void Ports::close(std::vector<Tensor>& outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].resident()) continue;
    const gpu::Buffer& buffer = host_side(outputs_[i].route);
    buffer.invalidate();
    copy_on_host(outputs[i].mutable_data(), buffer.mapped(), outputs[i].bytes());
  }
}

}  // namespace pumice::runtime
