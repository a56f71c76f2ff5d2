#include "runtime/targets.hpp"

#include <algorithm>

#include "platform/system.hpp"

namespace pumice::runtime {

Target planning_target(const Target& device, const Options& options) {
  Target target = device;
  // For tests: a software device then runs the tilings that GPUs get, however slowly it compiles
  // them.
  if (platform::environment_flag("PUMICE_GPU_TILINGS")) target.software = false;
  if (options.tier != Tier::automatic) target.tier = std::min(target.tier, options.tier);
  return target;
}

}  // namespace pumice::runtime
