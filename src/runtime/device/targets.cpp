#include "runtime/device/targets.hpp"

#include <algorithm>
#include <sstream>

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

bool has_features_of(const Target& device, const Target& wanted) {
  const auto offers = [&](const MatrixShape& shape) {
    return std::ranges::count(device.matrix_shapes, shape) > 0;
  };
  return device.features.includes(wanted.features) &&
         std::ranges::all_of(wanted.matrix_shapes, offers);
}

bool has_subgroups_of(const Target& device, const Target& wanted) {
  return !wanted.has_subgroups() || (device.subgroup_size == wanted.subgroup_size &&
                                     device.min_subgroup_size <= wanted.min_subgroup_size &&
                                     device.max_subgroup_size >= wanted.max_subgroup_size &&
                                     device.max_subgroups >= wanted.max_subgroups);
}

// A software device would cut the longest loops of a GPU's shaders short.
bool can_run_shaders_of(const Target& device, const Target& wanted) {
  return device.software == wanted.software && has_features_of(device, wanted) &&
         has_subgroups_of(device, wanted) && has_limits_of(device, wanted);
}

// For tests: the names of candidates, separated by commas. With the word "gpu", a software device
// chooses and compiles as a GPU does, however slowly.
void force_kernels(Target& target) {
  std::istringstream names(platform::environment("PUMICE_KERNELS").value_or(""));
  for (std::string name; std::getline(names, name, ',');) {
    if (name == "gpu") target.software = false;
    target.forced.push_back(name);
  }
}

}  // namespace

Target planning_target(const Target& device, const Options& options) {
  Target own = device.capped(options.tier);
  force_kernels(own);
  own.scrambles_estimates = platform::environment_flag("PUMICE_SCRAMBLE_ESTIMATES");
  if (options.shaders.empty()) return own;

  std::vector<Target> targets = shader::Shipped::open(options.shaders).targets();
  std::erase_if(targets, [&](const Target& target) { return !can_run_shaders_of(own, target); });
  return targets.empty() ? own : std::ranges::max(targets, {}, &Target::tier);
}

std::vector<Target> portable_targets(Tier tier) {
  std::vector<Target> targets = {Target{}, Target{.software = true}};
  if (tier >= Tier::subgroup) {
    for (const int size : {4, 8, 16, 32, 64, 128}) {
      targets.push_back(Target{}.with_subgroups(size));
    }
  }
  if (tier >= Tier::matrix) {
    const Target matrices{
        .features = {Feature::fp16_arithmetic, Feature::fp16_round_to_even,
                     Feature::fp16_subnormals, Feature::matrices},
        .matrix_shapes = {{16, 16, 16}, {16, 16, 16, DType::float16, DType::float16}}};
    targets.push_back(matrices.with_subgroups(32));
  }
  return targets;
}

}  // namespace pumice::runtime
