#pragma once

#include "gpu/commands.hpp"
#include "ir/graph/program.hpp"

namespace pumice::runtime {

/// The work that one submission should hold.
double flops_per_submission(const Target& target);

/// A kernel that is too long for one submission runs as `count` dispatches of `groups` workgroups.
struct Stripes {
  int64_t count = 1;
  int64_t groups = 0;
};

/// Cuts a run of kernels into submissions of bounded work, as drivers reset a device on which one
/// takes long: Windows does after 2 s.
class Pacer {
 public:
  Pacer() = default;
  /// `order` has the program's kernels as they will be recorded.
  Pacer(const Target& target, const Program& program, std::span<const int> order);

  /// Cuts afresh if the cuts so far do not suit these symbols. True if they have changed, so that
  /// what was recorded with the old ones must go.
  bool set_symbols(std::span<const int64_t> symbols);

  /// Ends the submission if this kernel opens a new one.
  void before(int kernel, gpu::Commands& commands) const;
  Stripes stripes(int kernel) const { return steps_[places_[kernel]].stripes; }

 private:
  struct Step {
    /// Places in `formulas_`.
    size_t flops = 0;
    size_t bytes = 0;
    Expr groups;
    bool opens_submission = false;
    Stripes stripes;
  };

  double cost_of(const Step& step) const;
  Stripes stripes_for(const Step& step, std::span<const int64_t> symbols) const;
  bool cuts_suit(std::span<const int64_t> symbols) const;
  void cut(std::span<const int64_t> symbols);

  /// In flops, per submission.
  double budget_ = 0;
  int64_t least_groups_ = 1;
  int64_t most_groups_ = 1;
  std::vector<Step> steps_;
  /// By kernel, its place in `steps_`.
  std::vector<size_t> places_;
  /// Distinct, as they are evaluated at each new position and a model's layers share them.
  std::vector<Expr> formulas_;
  std::vector<double> values_;
};

}  // namespace pumice::runtime
