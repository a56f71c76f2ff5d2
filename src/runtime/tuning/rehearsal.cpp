#include "runtime/tuning/rehearsal.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "runtime/device/convert.hpp"

namespace pumice::runtime {
namespace {

// Random values repeat after this many bytes: 32 times a prime, so that no two rows are alike.
constexpr int64_t pattern_bytes = int64_t{32} * 8191;

}  // namespace

Workspace::Workspace(const Subject& subject, const Program& program,
                     std::span<const int64_t> symbols)
    : subject_(subject),
      program_(program),
      symbols_(symbols.begin(), symbols.end()),
      sizes_(subject.graph, program, subject.device.capabilities()),
      buffers_(program.tensors.size()),
      images_(program.tensors.size()),
      locations_(program.tensors.size()) {
  sizes_.reserve(symbols);
  for (size_t id = 0; id < subject.constants.size(); ++id) {
    locations_[id] = subject.constants[id].location();
  }
}

void Workspace::provide(std::span<const Kernel> kernels, gpu::Commands& commands) {
  for (const Kernel& kernel : kernels) {
    for (const Binding& binding : kernel.shader.bindings) {
      if (binding.tensor < 0) continue;
      const gpu::Descriptor& place = locations_[binding.tensor];
      if (place.buffer == nullptr && place.image == nullptr) allocate(binding.tensor, commands);
    }
  }
  commands.barrier();
}

void Workspace::allocate(TensorId tensor, gpu::Commands& commands) {
  const Layout& layout = program_.tensors[tensor].layout;
  const int64_t bytes = sizes_.room(tensor);
  if (layout.storage == Storage::texture) {
    const int texel = texel_bytes(layout.dtype);
    const auto [width, height] = texture_extent(bytes / texel);
    images_[tensor] = gpu::Image(subject_.device.context, texel, width, height);
    locations_[tensor].image = &images_[tensor];
    commands.initialize(images_[tensor]);
    return commands.poison(images_[tensor]);
  }
  buffers_[tensor] = gpu::Buffer(subject_.device.context, bytes, gpu::Memory::device);
  locations_[tensor] = {&buffers_[tensor], 0, bytes};
  const std::vector<Node>& nodes = subject_.graph.nodes;
  if (tensor < std::ssize(nodes) && nodes[tensor].kind == Kind::input) {
    fill_randomly(tensor, commands);
  } else {
    commands.poison(buffers_[tensor]);
  }
}

void Workspace::fill_randomly(TensorId tensor, gpu::Commands& commands) {
  const gpu::Buffer& buffer = buffers_[tensor];
  const DType dtype = program_.tensors[tensor].layout.dtype;
  const auto input = std::ranges::find(subject_.graph.inputs, tensor, &Endpoint::node);
  const bool is_fixed = input != subject_.graph.inputs.end() && input->port.value;
  const gpu::Buffer& pattern = patterns_.emplace_back(
      subject_.device.context, std::min(pattern_bytes, buffer.size()), gpu::Memory::host);
  std::mt19937 random(tensor);
  std::normal_distribution<float> normal;
  for (int64_t i = 0; i < pattern.size() / int64_t(size_of(dtype)); ++i) {
    if (is_float(dtype)) {
      write_float(pattern.mapped(), dtype, i, normal(random));
    } else {
      // 0 and 1 serve as ids, as positions and as a mask.
      const int64_t value = is_fixed ? input->port.value->evaluate(symbols_) : random() % 2;
      write_integer(pattern.mapped(), dtype, i, value);
    }
  }
  pattern.flush();
  for (int64_t at = 0; at < buffer.size(); at += pattern.size()) {
    commands.copy(pattern, 0, buffer, at, std::min(pattern.size(), buffer.size() - at));
  }
}

void Workspace::release(TensorId tensor) {
  buffers_[tensor] = {};
  images_[tensor] = {};
  locations_[tensor] = {};
}

void record_in_turn(gpu::Commands& commands, const Target& device, const Launcher& launcher,
                    int first, int end, const Locations& locations,
                    std::span<const int64_t> symbols) {
  std::vector<int> order(end - first);
  std::iota(order.begin(), order.end(), first);
  Pacer pacer(device, launcher.program(), order);
  pacer.set_symbols(symbols);
  for (const int kernel : order) {
    pacer.before(kernel, commands);
    commands.compute_barrier();
    launcher.record(commands, kernel, locations, pacer.stripes(kernel));
  }
}

Rehearsal::Rehearsal(const Subject& subject, const Target& target, Program program,
                     std::vector<int64_t> symbols)
    : subject_(subject),
      symbols_(std::move(symbols)),
      launcher_(subject.device, std::move(program), subject.options, target),
      workspace_(subject, launcher_.program(), symbols_),
      last_uses_(launcher_.program().kernels.size()) {
  launcher_.set_symbols(symbols_);
  const std::vector<Kernel>& kernels = launcher_.program().kernels;
  std::vector<bool> is_used_later(launcher_.program().tensors.size());
  for (int kernel = int(kernels.size()) - 1; kernel >= 0; --kernel) {
    for (const Binding& binding : kernels[kernel].shader.bindings) {
      if (binding.tensor < 0 || is_used_later[binding.tensor]) continue;
      is_used_later[binding.tensor] = true;
      last_uses_[kernel].push_back(binding.tensor);
    }
  }
}

void Rehearsal::run_through(NodeId node) {
  const std::vector<Kernel>& kernels = program().kernels;
  while (next_ < std::ssize(kernels) && kernels[next_].node <= node) run_next_node();
}

void Rehearsal::run_next_node() {
  for (; released_ < next_; ++released_) {
    for (const TensorId tensor : last_uses_[released_]) workspace_.release(tensor);
  }
  const std::vector<Kernel>& kernels = program().kernels;
  const int first = next_;
  while (next_ < std::ssize(kernels) && kernels[next_].node == kernels[first].node) ++next_;
  gpu::Commands commands(subject_.device.context);
  workspace_.provide(std::span(kernels).subspan(first, next_ - first), commands);
  record_in_turn(commands, subject_.device.capabilities().target, launcher_, first, next_,
                 locations(), symbols_);
  commands.run();
}

}  // namespace pumice::runtime
