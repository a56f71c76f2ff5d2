#pragma once

#include "ir/target.hpp"

namespace pumice::runtime {

/// What to plan for on a device that offers `device`: that, up to the tier that the options allow.
/// With shipped shaders it is the best of their targets that the device can stand in for, as only
/// that target gives the very sources that were shipped.
Target planning_target(const Target& device, const Options& options);

/// The weakest devices of each tier up to this one. Every device can stand in for one of them.
std::vector<Target> portable_targets(Tier tier);

}  // namespace pumice::runtime
