#include <fmt/format.h>

#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {

void check_long_scatters(Graph& graph, const Target& target) {
  // One workgroup combines all the writes to a place, and lavapipe cuts a thread's loop short.
  constexpr int64_t most_writes = int64_t{60'000} * 128;
  if (!target.software) return;
  for (Node& node : graph.nodes) {
    if (!node.operands.has(Role::step_limit)) continue;
    if (proven(less_equal(numel(node.inner), most_writes))) continue;
    const auto fault = static_cast<int>(graph.faults.size());
    graph.faults.push_back(fmt::format(
        "a scatter writes to one place over {} times, which is too often for a software device",
        most_writes));
    node.operands.set(Role::step_limit,
                      check(node.operands[Role::step_limit], 0, most_writes + 1, fault));
  }
}

}  // namespace pumice::passes
