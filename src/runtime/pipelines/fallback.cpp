#include "runtime/pipelines/fallback.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {

void fall_back(const TierError& error, Target& target) {
  target.tier = Tier(int(std::min(error.tier, target.tier)) - 1);
  if (target.tier < Tier::baseline) throw DeviceError(error.what());
  warn(fmt::format("{}; using tier {} instead", error.what(), name_of(target.tier)));
}

}  // namespace pumice::runtime
