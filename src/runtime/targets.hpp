#pragma once

#include "ir/target.hpp"

namespace pumice::runtime {

/// What to plan for on a device that offers `device`.
Target planning_target(const Target& device, const Options& options);

}  // namespace pumice::runtime
