#include "runtime/call/overflow.hpp"

#include "ir/fail.hpp"
#include "passes/widen.hpp"

namespace pumice::runtime {
namespace {

// The infinities of one overflow hide those after it, so each run may find only one more. After so
// many, the model is taken to be out of fp16's range from there on.
constexpr int most_selective_rounds = 32;

// A copy comes from no operator, so it goes by the name of a reader.
const Source* source_of(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  if (!node.sources.empty()) return &graph.sources[node.sources.back()];
  for (const Node& other : graph.nodes) {
    if (!other.sources.empty() && std::ranges::count(other.inputs(), id) > 0) {
      return &graph.sources[other.sources.back()];
    }
  }
  return nullptr;
}

}  // namespace

std::string describe_overflow(const Graph& graph, const Overflow& overflow) {
  const Source* source = source_of(graph, overflow.node);
  if (source == nullptr) return "a value is too large for fp16";
  return fmt::format("a value of '{}' ({}{}{}) is too large for fp16", source->name, source->op,
                     source->module.empty() ? "" : " in ", source->module);
}

void widen_until_no_overflow(const Graph& graph, std::vector<Overflow> overflows,
                             const std::function<std::vector<Overflow>(Graph)>& retry) {
  for (int round = 1; !overflows.empty(); ++round) {
    const std::string cause = describe_overflow(graph, overflows.front());
    Graph wider = graph;
    const auto reach =
        round <= most_selective_rounds ? passes::Reach::affected : passes::Reach::all_later;
    if (!passes::widen(wider, overflows, reach)) fail<Error>("{}, and cannot be widened", cause);
    try {
      overflows = retry(std::move(wider));
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>(
          "{}, and the model cannot be widened here, so load it with precision=model: {}", cause,
          error.what());
    }
  }
}

}  // namespace pumice::runtime
