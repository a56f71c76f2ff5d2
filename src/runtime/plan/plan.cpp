#include "runtime/plan/plan.hpp"

#include <algorithm>

#include "kernels/select/select.hpp"
#include "passes/memory.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::runtime {

Plan::Plan(OpenDevice& device, const Graph& graph, const Options& options, const Target& target,
           const std::vector<int64_t>& symbols)
    : capabilities_(device.capabilities()),
      shapes_(symbols),
      launcher_(device, kernels::select(graph, options, target, shapes_), options, target),
      sizes_(graph, program(), capabilities_),
      is_activation_(program().tensors.size(), true),
      is_read_(program().tensors.size()) {
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    is_activation_[id] = node.kind != Kind::input && !fixed_at_load(node);
  }
  for (const NodeId result : graph.results()) is_activation_[result] = false;
  for (int kernel = 0; kernel < std::ssize(program().kernels); ++kernel) {
    bool lasts = false;
    for (const Binding& binding : program().kernels[kernel].shader.bindings) {
      if (binding.tensor < 0) continue;
      if (!binding.written) is_read_[binding.tensor] = true;
      lasts |= binding.written && !is_activation_[binding.tensor];
    }
    if (lasts) lasting_kernels_.push_back(kernel);
  }

  sizes_.reserve(symbols);
  std::vector<int64_t> bytes(is_activation_.size());
  for (TensorId id = 0; id < std::ssize(bytes); ++id) bytes[id] = is_activation_[id] ? room(id) : 0;
  schedule_ = passes::schedule(program(), bytes);
  place();
  std::vector<int> order;
  for (const auto& level : levels()) order.insert(order.end(), level.begin(), level.end());
  pacer_ = Pacer(capabilities_.target, program(), order);
}

bool Plan::reserve(std::span<const int64_t> symbols) {
  const bool has_grown = sizes_.reserve(symbols);
  if (has_grown) place();
  return pacer_.set_symbols(symbols) || has_grown;
}

void Plan::reset() { sizes_.reset(); }

void Plan::place() {
  struct Group {
    std::vector<TensorId> tensors;
    std::vector<passes::Lifetime> lifetimes;
  };
  Group buffers;
  std::map<int, Group> images_by_texel;
  for (TensorId id = 0; id < std::ssize(is_activation_); ++id) {
    const auto [first, last] = schedule_.uses[id];
    if (!is_activation_[id] || first < 0) continue;
    const Layout& layout = program().tensors[id].layout;
    Group& group =
        layout.storage == Storage::texture ? images_by_texel[texel_bytes(layout.dtype)] : buffers;
    group.tensors.push_back(id);
    group.lifetimes.push_back({room(id), first, last});
  }

  // Whole cache lines, so that wide accesses straddle as few as they can.
  const int64_t alignment = std::max(capabilities_.target.offset_alignment, 128);
  passes::Placement placement =
      passes::place(buffers.lifetimes, alignment, capabilities_.allocation_bytes);
  needs_ = {.blocks = std::move(placement.blocks)};
  buffer_slots_.clear();
  for (size_t i = 0; i < buffers.tensors.size(); ++i) {
    const auto [block, offset] = placement.slots[i];
    buffer_slots_.push_back({buffers.tensors[i], block, offset});
  }

  image_slots_.clear();
  for (const auto& [texel, group] : images_by_texel) {
    const std::vector<int> objects = passes::share_objects(group.lifetimes);
    for (size_t i = 0; i < objects.size(); ++i) {
      image_slots_.push_back({group.tensors[i], {texel, objects[i]}});
      const auto extent = texture_extent(group.lifetimes[i].bytes / texel);
      auto& needed = needs_.images[image_slots_.back().image];
      needed = {std::max(needed[0], extent[0]), std::max(needed[1], extent[1])};
    }
  }
}

Locations Plan::locate(const Arena& arena) const {
  Locations locations(program().tensors.size());
  for (const auto& [tensor, block, offset] : buffer_slots_) {
    locations[tensor] = {&arena.block(block), offset, room(tensor)};
  }
  for (const auto& [tensor, image] : image_slots_) locations[tensor].image = &arena.image(image);
  return locations;
}

// Stripes have their grids in the commands.
bool Plan::can_be_gated() const {
  const auto is_striped = [&](int kernel) { return pacer_.stripes(kernel).count > 1; };
  const auto grid_bytes = int64_t(lasting_kernels_.size() * sizeof(gpu::Grid));
  return grid_bytes <= capabilities_.target.binding_bytes &&
         std::ranges::none_of(lasting_kernels_, is_striped);
}

void Plan::record(gpu::Commands& commands, const Locations& locations, bool timed,
                  bool gated) const {
  const auto gated_place = [&](int kernel) -> std::optional<int> {
    const auto found = std::ranges::lower_bound(lasting_kernels_, kernel);
    if (!gated || found == lasting_kernels_.end() || *found != kernel) return std::nullopt;
    return int(found - lasting_kernels_.begin());
  };
  bool first = true;
  for (const std::vector<int>& level : levels()) {
    for (const int kernel : level) {
      pacer_.before(kernel, commands);
      if (timed || (!first && kernel == level.front())) commands.compute_barrier();
      if (timed) commands.timestamp();
      launcher_.record(commands, kernel, locations, pacer_.stripes(kernel), gated_place(kernel));
      if (timed) commands.timestamp();
      first = false;
    }
  }
}

}  // namespace pumice::runtime
