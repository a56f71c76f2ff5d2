#pragma once

#include "ir/target.hpp"

namespace pumice::runtime {

/// The target to plan for: the device's own, capped at the options' tier. With shipped shaders it
/// is the best of their targets that the device can run, as only planning for that target generates
/// the same sources, by which the shipped SPIR-V is found.
Target planning_target(const Target& device, const Options& options);

/// The weakest devices of each tier up to this one. Every device can run the shaders of one of
/// them.
std::vector<Target> portable_targets(Tier tier);

}  // namespace pumice::runtime
