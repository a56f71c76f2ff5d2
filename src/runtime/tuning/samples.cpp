#include "runtime/tuning/samples.hpp"

#include <algorithm>
#include <set>

#include "kernels/select/select.hpp"
#include "platform/interrupt.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::runtime {
namespace {

constexpr size_t most_combinations = 256;
constexpr size_t most_classes = 16;
constexpr double most_submissions = 64;

/// The likeliest first. An example of a few tokens says little of the calls that will come, so
/// then it is the last.
std::vector<int64_t> values_to_try(const Symbol& symbol) {
  constexpr int64_t telling = 16;
  std::vector<int64_t> values;
  const auto add = [&](int64_t value) {
    value = std::clamp(value, symbol.range.min, symbol.range.max);
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  };
  if (symbol.typical >= telling) add(symbol.typical);
  for (const int64_t value : {128, 1, 512, 2048}) add(value);
  add(symbol.typical);
  return values;
}

std::vector<std::vector<int64_t>> combinations_of(const std::vector<Symbol>& symbols) {
  // Each with the sum of its values' places, as a measure of how unlikely it is.
  std::vector<std::pair<size_t, std::vector<int64_t>>> ranked(1);
  for (const Symbol& symbol : symbols) {
    const std::vector<int64_t> values = values_to_try(symbol);
    decltype(ranked) longer;
    for (const auto& [rank, start] : ranked) {
      for (size_t place = 0; place < values.size(); ++place) {
        longer.emplace_back(rank + place, start).second.push_back(values[place]);
      }
    }
    std::ranges::sort(longer);
    longer.resize(std::min(longer.size(), most_combinations));
    ranked = std::move(longer);
  }
  std::vector<std::vector<int64_t>> combinations;
  combinations.reserve(ranked.size());
  for (auto& [rank, combination] : ranked) combinations.push_back(std::move(combination));
  return combinations;
}

bool meets_requirements(const Graph& graph, std::span<const int64_t> symbols) {
  return std::ranges::all_of(graph.requirements, [&](const Requirement& requirement) {
    return requirement.condition.evaluate(symbols) != 0;
  });
}

bool fits_memory(const Graph& graph, std::span<const int64_t> symbols, int64_t available) {
  return std::ranges::all_of(graph.nodes, [&](const Node& node) {
    double bytes = double(size_of(node.layout.dtype));
    for (const int64_t size : evaluate(node.shape, symbols)) bytes *= double(size);
    // A race holds a result for each entrant.
    return fixed_at_load(node) || bytes <= double(available) / 64;
  });
}

bool is_quick(const Program& program, std::span<const int64_t> symbols, const Target& device) {
  double flops = 0;
  for (const Kernel& kernel : program.kernels) flops += double(kernel.flops.evaluate(symbols));
  return flops <= most_submissions * flops_per_submission(device);
}

std::vector<NodeId> nodes_with_new_problems(const Subject& subject, const Program& program,
                                            std::set<std::string>& seen) {
  std::set<NodeId> nodes;
  for (const Choice& choice : program.choices) {
    if (choice.first_kernel == choice.end_kernel) continue;
    const NodeId node = program.kernels[choice.first_kernel].node;
    // What is written over a state cannot be run a second time.
    if (subject.graph.nodes[node].overwrites) continue;
    if (seen.insert(choice.problem).second) nodes.insert(node);
  }
  return {nodes.begin(), nodes.end()};
}

}  // namespace

std::vector<Sample> samples_of(const Subject& subject, const Target& target) {
  const Graph& graph = subject.graph;
  const std::vector<int64_t> typical = typical_symbols(graph);
  std::vector<std::vector<int64_t>> combinations = combinations_of(graph.symbols);
  combinations.push_back(typical);
  const int64_t available = subject.device.context->available_bytes();

  std::vector<Sample> samples;
  std::vector<ShapeClass> classes;
  std::set<std::string> seen;
  size_t planned = 0;
  for (const std::vector<int64_t>& symbols : combinations) {
    platform::stop_if_interrupted();
    const auto holds = [&](const ShapeClass& known) { return known.contains(symbols); };
    if (std::ranges::any_of(classes, holds)) continue;
    if (symbols != typical && (planned >= most_classes || !meets_requirements(graph, symbols) ||
                               !fits_memory(graph, symbols, available))) {
      continue;
    }
    ++planned;
    try {
      ShapeClass shapes(symbols);
      Program program = kernels::select(graph, subject.options, target, shapes);
      TensorSizes(graph, program, subject.device.capabilities()).reserve(symbols);
      if (symbols != typical && !is_quick(program, symbols, subject.device.capabilities().target)) {
        continue;
      }
      classes.push_back(std::move(shapes));
      std::vector<NodeId> nodes = nodes_with_new_problems(subject, program, seen);
      if (!nodes.empty()) samples.push_back({symbols, std::move(program), std::move(nodes)});
    } catch (const UnsupportedError&) {
      // A call of these sizes would be refused too.
      continue;
    }
  }
  return samples;
}

}  // namespace pumice::runtime
