#include "runtime/tuning/whole_run.hpp"

#include <algorithm>

#include "runtime/tuning/comparison.hpp"

namespace pumice::runtime {

WholeRun::WholeRun(const Subject& subject, const Target& target,
                   const std::vector<int64_t>& symbols)
    : subject_(subject),
      target_(target),
      symbols_(symbols),
      plan_(subject.device, subject.graph, subject.options, target, symbols),
      arena_(subject.device.context),
      workspace_(subject, plan_.program(), symbols) {
  plan_.reserve(symbols);
  plan_.launcher().set_symbols(symbols);
  arena_.grow(plan_.needs());
  const Locations activations = plan_.locate(arena_);
  for (size_t id = 0; id < activations.size(); ++id) {
    const gpu::Descriptor& place = activations[id];
    if (place.buffer != nullptr || place.image != nullptr) workspace_.locations()[id] = place;
  }
  gpu::Commands commands(subject.device.context);
  workspace_.provide(plan_.program().kernels, commands);
  plan_.record(commands, workspace_.locations(), false);
  commands.run();
}

gpu::Commands WholeRun::record_timed() const {
  gpu::Commands commands(subject_.device.context, 2);
  commands.barrier();
  commands.timestamp();
  plan_.record(commands, workspace_.locations(), false);
  commands.timestamp();
  return commands;
}

bool WholeRun::agrees_with(const WholeRun& other) const {
  // Roundings that fall the other way spread through a model's layers.
  constexpr double tolerance = 3e-2;
  return std::ranges::all_of(subject_.graph.outputs, [&](const Endpoint& output) {
    const gpu::Descriptor& own = workspace_.locations()[output.node];
    // No kernel writes an output without elements.
    if (own.buffer == nullptr) return true;
    const Comparison comparison(subject_.device, subject_.options, target_,
                                plan_.program().tensors[output.node], symbols_);
    return comparison.error(own, other.workspace_.locations()[output.node]) <= tolerance;
  });
}

}  // namespace pumice::runtime
