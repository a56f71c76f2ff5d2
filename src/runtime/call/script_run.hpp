#pragma once

#include <functional>
#include <optional>

#include "passes/script.hpp"
#include "runtime/call/arguments.hpp"
#include "runtime/call/invocation.hpp"

namespace pumice::runtime {

/// The host's side of one call: it takes the steps of a script, and holds the slots and symbols.
class ScriptRun {
 public:
  using RunSegment = std::function<std::vector<Tensor>(int segment, const Invocation&)>;

  ScriptRun(const passes::Script& script, const std::shared_ptr<OpenDevice>& device,
            Arguments arguments, State& state, RunSegment run_segment);

  /// All that comes before the last segment. It changes no state, and an interrupt may end it.
  void take_steps() { take(script_.steps); }
  /// What the last segment is then to be given. `resident` goes by its outputs.
  Invocation last(std::vector<bool> resident) &&;

 private:
  void take(const std::vector<HostStep>& steps);
  void assign(const HostStep& step);
  void allocate(int slot);
  void run(int segment);
  std::vector<Tensor> in_slots(const std::vector<int>& slots) const;

  const passes::Script& script_;
  const std::shared_ptr<OpenDevice>& device_;
  State& state_;
  RunSegment run_segment_;
  std::vector<int64_t> symbols_;
  std::vector<Tensor> destinations_;
  std::vector<std::optional<Tensor>> slots_;
};

}  // namespace pumice::runtime
