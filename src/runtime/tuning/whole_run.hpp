#pragma once

#include "runtime/plan/plan.hpp"
#include "runtime/tuning/rehearsal.hpp"

namespace pumice::runtime {

/// All the kernels of a call, as a call records them, on random inputs.
class WholeRun {
 public:
  /// Runs them once.
  WholeRun(const Subject& subject, const Target& target, const std::vector<int64_t>& symbols);

  /// Between two timestamps.
  gpu::Commands record_timed() const;
  /// Whether another run of the same graph and sizes has the same outputs, but for rounding.
  bool agrees_with(const WholeRun& other) const;

 private:
  const Subject& subject_;
  Target target_;
  std::vector<int64_t> symbols_;
  Plan plan_;
  Arena arena_;
  Workspace workspace_;
};

}  // namespace pumice::runtime
