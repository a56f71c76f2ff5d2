#include "kernels/context.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "kernels/hardware.hpp"

namespace pumice::kernels {
namespace {

void check_bindings(const std::string& name, const Shader& shader, const Target& target) {
  const auto buffers = std::ranges::count_if(shader.bindings, [](const Binding& binding) {
    return binding.kind == Binding::Kind::buffer;
  });
  const auto textures =
      std::ranges::count(shader.bindings, Binding::Kind::sampled_image, &Binding::kind);
  if (buffers <= target.storage_buffers && textures <= target.sampled_images) return;
  fail<TooManyBindings>(
      "the tensors of a {} kernel are too large: it needs {} buffer and {} texture bindings, but "
      "the device has {} of {} MiB each, and {}",
      name, buffers, textures, target.storage_buffers, target.binding_bytes >> 20,
      target.sampled_images);
}

// Each tensor once, which is the least that a kernel that uses all of it can move.
Expr bytes_bound(const Shader& shader, const Program& program) {
  Expr bytes = 0;
  std::set<TensorId> counted;
  for (const Binding& binding : shader.bindings) {
    if (binding.tensor < 0 || !counted.insert(binding.tensor).second) continue;
    bytes = bytes + program.tensors[binding.tensor].bytes();
  }
  return bytes;
}

}  // namespace

Builder Context::shader(std::string_view name, Needs needs) const {
  return {shader::find_template(name), {target, program.tensors, shapes}, needs};
}

Context Context::whole() const {
  Context context = *this;
  context.open_sum = nullptr;
  return context;
}

Context Context::for_steps() const {
  Context context = whole();
  context.is_step = true;
  return context;
}

Needs Context::team_needs(int threads, int registers) const {
  int size = 1;
  for (const int wider : subgroup_sizes(target, threads)) {
    const bool holds = registers_per_thread(target, wider) >=
                       std::min(registers, registers_per_thread(target, size));
    if (size == 1 || (wider <= target.subgroup_size && holds)) size = wider;
  }
  return {.subgroup_size = size};
}

bool Context::sums_in_fp16(const Node& node) const {
  return fast && node.half_operands && target.has(Feature::fp16_arithmetic);
}

int Context::group_size() const { return target.max_invocations >= 256 ? 256 : 128; }

std::string_view Context::arithmetic_of(const Node& node) const {
  if (!node.half_operands) return "";
  return fast ? " fast" : " fp16";
}

int64_t Context::class_size(const Expr& extent) const {
  if (extent.constant()) return extent.offset();
  if (shapes.holds(less_equal(extent, 1))) return 1;
  // A CPU has one tiling for all sizes.
  if (target.software || shapes.holds(less_equal(extent, 256))) return 128;
  return shapes.holds(less_equal(extent, 1024)) ? 512 : 2048;
}

TensorId Context::scratch(const Shape& shape, const Layout& layout) const {
  program.tensors.push_back({shape, layout});
  return static_cast<TensorId>(program.tensors.size()) - 1;
}

void Context::add(std::string name, Shader shader, const Expr& groups, const Expr& flops) const {
  check_bindings(name, shader, target);
  const Expr bytes = bytes_bound(shader, program);
  program.kernels.push_back({std::move(name), std::move(shader), groups, current, flops, bytes});
}

std::vector<double> Context::strides(const Term& term, size_t count) const {
  const std::vector<Term> loads = loads_of(term);
  auto size = [&](const Term& load) { return estimate(numel(program.tensors[load.node()].shape)); };
  const auto largest = std::ranges::max_element(loads, {}, size);
  if (largest == loads.end()) return std::vector<double>(count);
  const TensorPlan& source = program.tensors[largest->node()];
  return strides_of(*largest, count, source.layout.strides(source.shape), symbols);
}

}  // namespace pumice::kernels
