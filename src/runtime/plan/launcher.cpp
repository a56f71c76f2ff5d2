#include "runtime/plan/launcher.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <unordered_map>

#include "ir/fail.hpp"
#include "runtime/memory/sizes.hpp"

namespace pumice::runtime {
namespace {

int64_t uniform_block_bytes(const Shader& shader) {
  return align_up(4 * std::max<int64_t>(std::ssize(shader.uniforms), 1), 16);
}

bool binds(const Shader& shader, Binding::Kind kind) {
  return std::ranges::find(shader.bindings, kind, &Binding::kind) != shader.bindings.end();
}

}  // namespace

gpu::Grid spread_grid(int64_t groups, int64_t limit) {
  if (groups <= 0) return {0, 1, 1};
  if (groups <= limit) return {uint32_t(groups), 1, 1};
  const auto divide = [](int64_t a, int64_t b) { return (a + b - 1) / b; };
  const int64_t z = divide(divide(groups, limit), limit);
  const int64_t y = divide(divide(groups, z), limit);
  return {uint32_t(divide(groups, y * z)), uint32_t(y), uint32_t(z)};
}

Launcher::Launcher(OpenDevice& device, Program program, const Options& options,
                   const Target& planned)
    : context_(device.context),
      target_(device.capabilities().target),
      piece_bytes_(planned.piece_bytes()),
      program_(std::move(program)),
      pipelines_(device.pipelines.get(program_.kernels, options)),
      slices_(program_.kernels.size()) {
  draft_.resize(lay_out_parameters() / 4);
  select_frame(0);
}

void Launcher::select_frame(size_t index) {
  while (frames_.size() <= index) {
    Frame frame{Reports(context_, program_)};
    if (!draft_.empty()) {
      frame.parameters = gpu::Buffer(context_, 4 * std::ssize(draft_), gpu::Memory::upload);
    }
    frames_.push_back(std::move(frame));
  }
  current_ = &frames_[index];
}

int64_t Launcher::lay_out_parameters() {
  std::unordered_map<uint64_t, size_t> places;
  const auto formula = [&](const Expr& expr) {
    const auto [place, fresh] = places.try_emplace(expr.hash(), formulas_.size());
    if (fresh) formulas_.push_back(expr);
    return place->second;
  };
  // Kernels that want the same values share them, which leaves a new size little to write.
  std::map<std::vector<size_t>, int64_t> blocks;
  for (size_t k = 0; k < slices_.size(); ++k) {
    const Shader& shader = program_.kernels[k].shader;
    if (!binds(shader, Binding::Kind::uniforms)) continue;
    std::vector<size_t> wanted(shader.uniforms.size());
    std::ranges::transform(shader.uniforms, wanted.begin(), formula);
    const int64_t start = align_up(uniform_bytes_, target_.offset_alignment);
    const auto [block, fresh] = blocks.try_emplace(wanted, start);
    slices_[k].uniforms = block->second;
    if (!fresh) continue;
    for (int64_t i = 0; i < std::ssize(wanted); ++i)
      uniform_writes_.push_back({start + 4 * i, wanted[i]});
    uniform_bytes_ = start + uniform_block_bytes(shader);
  }
  int64_t bytes = uniform_bytes_;
  for (size_t k = 0; k < slices_.size(); ++k) {
    const Expr& groups = program_.kernels[k].groups;
    if (const auto fixed = groups.constant()) {
      fixed_dispatches_ += *fixed > 0 ? 1 : 0;
      continue;
    }
    slices_[k].grid = bytes;
    grid_writes_.push_back({bytes, formula(groups)});
    bytes += sizeof(gpu::Grid);
  }
  values_.resize(formulas_.size());
  return bytes;
}

void Launcher::set_symbols(std::span<const int64_t> symbols) {
  Frame& frame = *current_;
  if (frame.symbols && std::ranges::equal(*frame.symbols, symbols)) return;
  frame.symbols.reset();
  frame.dispatches = fixed_dispatches_;
  for (size_t i = 0; i < formulas_.size(); ++i) values_[i] = formulas_[i].evaluate(symbols);
  for (const auto [offset, formula] : uniform_writes_) {
    draft_[offset / 4] = uint32_t(values_[formula]);
  }
  for (const auto [offset, formula] : grid_writes_) {
    const gpu::Grid grid = spread_grid(values_[formula], target_.max_groups);
    gpu::check_grid(grid, target_);
    std::ranges::copy(grid, &draft_[offset / 4]);
    frame.dispatches += values_[formula] > 0 ? 1 : 0;
  }
  if (frame.parameters) {
    std::memcpy(frame.parameters.mapped(), draft_.data(), frame.parameters.size());
    frame.parameters.flush();
  }
  frame.symbols.emplace(symbols.begin(), symbols.end());
}

void Launcher::write_gated_grids(std::span<const int> kernels) {
  gpu::Buffer& grids = current_->gated_grids;
  if (!grids) {
    const int64_t bytes = bound_size(std::ssize(kernels) * int64_t{sizeof(gpu::Grid)});
    grids = gpu::Buffer(context_, bytes, gpu::Memory::upload);
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    const int64_t groups = program_.kernels[kernels[i]].groups.evaluate(current_->symbols.value());
    const gpu::Grid grid = spread_grid(groups, target_.max_groups);
    std::memcpy(grids.mapped() + i * sizeof(grid), grid.data(), sizeof(grid));
  }
  grids.flush();
}

gpu::Descriptor Launcher::descriptor(const Binding& binding, int kernel,
                                     const Locations& locations) const {
  if (binding.kind == Binding::Kind::reports) return reports().descriptor(kernel);
  if (binding.kind == Binding::Kind::uniforms) {
    return {&current_->parameters, slices_[kernel].uniforms,
            uniform_block_bytes(program_.kernels[kernel].shader)};
  }
  gpu::Descriptor place = locations[binding.tensor];
  if ((binding.kind == Binding::Kind::buffer) ? place.buffer == nullptr : place.image == nullptr) {
    fail<Error>("kernel '{}' binds tensor {}, which has no such storage",
                program_.kernels[kernel].name, binding.tensor);
  }
  if (binding.piece < 0) {
    place.bytes = std::min(place.bytes, target_.binding_bytes);
    return place;
  }
  const int64_t start = binding.piece * piece_bytes_;
  // A piece past the end is never touched, but something must be bound.
  if (start >= place.bytes) return {place.buffer, place.offset, bound_size(0)};
  return {place.buffer, place.offset + start, std::min(place.bytes - start, piece_bytes_)};
}

void Launcher::record(gpu::Commands& commands, int kernel, const Locations& locations,
                      Stripes stripes, std::optional<int> gated_place) const {
  const Shader& shader = program_.kernels[kernel].shader;
  const std::optional<int64_t> fixed = program_.kernels[kernel].groups.constant();
  if (fixed && *fixed <= 0) return;
  std::vector<gpu::Descriptor> descriptors;
  descriptors.reserve(shader.bindings.size());
  for (const Binding& binding : shader.bindings) {
    descriptors.push_back(descriptor(binding, kernel, locations));
  }
  commands.bind(*pipelines_[kernel], descriptors, shader.push_constants);
  if (stripes.count > 1) {
    for (int64_t stripe = 0; stripe < stripes.count; ++stripe) {
      if (stripe > 0) {
        commands.split();
        commands.compute_barrier();
        commands.bind(*pipelines_[kernel], descriptors, shader.push_constants);
      }
      commands.dispatch_row(uint32_t(stripes.groups), uint32_t(stripe));
    }
  } else if (gated_place) {
    commands.dispatch(current_->gated_grids, *gated_place * int64_t{sizeof(gpu::Grid)});
  } else if (fixed) {
    commands.dispatch(spread_grid(*fixed, target_.max_groups));
  } else {
    commands.dispatch(current_->parameters, slices_[kernel].grid);
  }
}

}  // namespace pumice::runtime
