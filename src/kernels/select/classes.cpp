// Selection learns of the sizes only through its questions to a ShapeClass. So every class is
// reached by answering as a known class does up to some question, and the other way there.
#include "kernels/select/classes.hpp"

#include <algorithm>

#include "ir/symbolic/solve.hpp"
#include "kernels/select/select.hpp"
#include "pumice/error.hpp"

namespace pumice::kernels {
namespace {

// Shaders index in 32 bits.
constexpr int64_t most_elements = (int64_t{1} << 31) - 1;

std::vector<Expr> scope_of(const Graph& graph, const Target& target) {
  std::vector<Expr> conditions;
  for (const Node& node : graph.nodes) {
    if (numel(node.shape).range().max <= most_elements) continue;
    const Expr bytes = round_up(node.layout.bytes(node.shape), 32);
    const Expr fits = less_equal(bytes, target.binding_bytes);
    if (std::ranges::find(conditions, fits) == conditions.end()) conditions.push_back(fits);
  }
  return conditions;
}

struct ClassSample {
  std::vector<int64_t> symbols;
  /// So many of its first answers have been tried both ways.
  size_t settled = 0;
};

}  // namespace

void for_each_class(const Graph& graph, const Options& options, const Target& target,
                    const std::function<void(const Program&)>& visit) {
  const std::vector<Expr> scope = scope_of(graph, target);
  std::vector<Range> ranges;
  std::vector<ClassSample> samples(1);
  for (const auto& [name, range, typical] : graph.symbols) {
    ranges.push_back({std::clamp(range.min, -most_elements, most_elements),
                      std::clamp(range.max, -most_elements, most_elements)});
    samples[0].symbols.push_back(typical);
  }

  while (!samples.empty()) {
    const ClassSample sample = std::move(samples.back());
    samples.pop_back();
    ShapeClass shapes(sample.symbols);
    try {
      visit(select(graph, options, target, shapes));
    } catch (const UnsupportedError&) {
      // A call of these sizes would be refused too, but a load only for the typical ones.
      if (sample.settled == 0) throw;
    }
    std::vector<Expr> wanted = scope;
    for (size_t i = 0; i < shapes.conditions().size(); ++i) {
      wanted.push_back(negate(shapes.conditions()[i]));
      if (i >= sample.settled) {
        if (auto symbols = solve(wanted, ranges)) samples.push_back({std::move(*symbols), i + 1});
      }
      wanted.back() = shapes.conditions()[i];
    }
  }
}

}  // namespace pumice::kernels
