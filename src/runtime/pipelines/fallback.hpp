#pragma once

#include "runtime/pipelines/pipelines.hpp"

namespace pumice::runtime {

/// Warns of the failure, and lowers the target to the tier below the one that failed.
void fall_back(const TierError& error, const Options& options, Target& target);

/// Returns `make(target)` for the highest tier whose shaders can be built.
template <class Make>
decltype(auto) with_fallback(const Options& options, Target target, const Make& make) {
  for (;;) {
    try {
      return make(target);
    } catch (const TierError& error) {
      fall_back(error, options, target);
    }
  }
}

}  // namespace pumice::runtime
