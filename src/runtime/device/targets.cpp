#include "runtime/device/targets.hpp"

#include <algorithm>

#include "platform/system.hpp"
#include "shader/shipped.hpp"

namespace pumice::runtime {
namespace {

bool has_limits_of(const Target& device, const Target& wanted) {
  const auto reaches = [&](auto... limits) { return ((device.*limits >= wanted.*limits) && ...); };
  return device.offset_alignment <= wanted.offset_alignment &&
         reaches(&Target::max_invocations, &Target::shared_bytes, &Target::max_groups,
                 &Target::storage_buffers, &Target::storage_images, &Target::sampled_images,
                 &Target::push_constant_bytes, &Target::uniform_bytes, &Target::binding_bytes,
                 &Target::texture_size);
}

bool has_tier_of(const Target& device, const Target& wanted) {
  const auto offers = [&](const MatrixShape& shape) {
    return std::ranges::any_of(device.matrix_shapes, [&](const MatrixShape& offered) {
      return offered.m == shape.m && offered.n == shape.n && offered.k == shape.k;
    });
  };
  return device.tier >= wanted.tier &&
         (wanted.tier < Tier::subgroup || device.subgroup_size == wanted.subgroup_size) &&
         (wanted.tier < Tier::matrix || std::ranges::all_of(wanted.matrix_shapes, offers));
}

// A software device would cut the longest loops of a GPU's shaders short.
bool stands_in_for(const Target& device, const Target& wanted) {
  return device.software == wanted.software && has_tier_of(device, wanted) &&
         has_limits_of(device, wanted);
}

}  // namespace

Target planning_target(const Target& device, const Options& options) {
  Target own = device;
  // For tests: a software device then runs the tilings that GPUs get, however slowly it compiles
  // them.
  if (platform::environment_flag("PUMICE_GPU_TILINGS")) own.software = false;
  if (options.tier != Tier::automatic) own.tier = std::min(own.tier, options.tier);
  if (options.shaders.empty()) return own;

  std::vector<Target> targets = shader::Shipped::open(options.shaders).targets();
  std::erase_if(targets, [&](const Target& target) { return !stands_in_for(own, target); });
  return targets.empty() ? own : std::ranges::max(targets, {}, &Target::tier);
}

std::vector<Target> portable_targets(Tier tier) {
  std::vector<Target> targets = {Target{}, Target{.software = true}};
  if (tier >= Tier::subgroup) {
    for (const int size : {4, 8, 16, 32, 64, 128}) {
      targets.push_back({.tier = Tier::subgroup, .subgroup_size = size});
    }
  }
  if (tier >= Tier::matrix) {
    targets.push_back({.tier = Tier::matrix, .subgroup_size = 32, .matrix_shapes = {{16, 16, 16}}});
  }
  return targets;
}

}  // namespace pumice::runtime
