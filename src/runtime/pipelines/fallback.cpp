#include "runtime/pipelines/fallback.hpp"

#include "ir/fail.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {

void fall_back(const TierError& error, const Options& options, Target& target) {
  const Tier lower = error.tier == Tier::matrix ? Tier::subgroup : Tier::baseline;
  target = target.capped(lower);
  warn(options, fmt::format("{}; using tier {} instead", error.what(), name_of(lower)));
}

}  // namespace pumice::runtime
