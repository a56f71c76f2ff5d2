// A file may be well-formed and still ask for nonsense, which the readers leave to the operators.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "formats/model.hpp"
#include "kernels/select/select.hpp"
#include "ops/lower/lower.hpp"
#include "passes/prepare.hpp"
#include "pumice/error.hpp"
#include "runtime/plan/queries.hpp"
#include "runtime/plan/tensor_sizes.hpp"

namespace pumice {
namespace {

using aten::Argument;

/// What could stand in an argument's place.
std::vector<Argument> damaged_forms(const Argument& argument, const aten::Graph& graph) {
  std::vector<Argument> forms(1);
  if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
    forms.push_back({Argument::List()});
    if (list->empty()) return forms;
    Argument::List longer = *list;
    longer.push_back(list->back());
    forms.push_back({longer});
    for (const Argument& item : damaged_forms(list->back(), graph)) {
      Argument::List changed = *list;
      changed.back() = item;
      forms.push_back({changed});
    }
  } else if (std::holds_alternative<aten::Ref>(argument.value)) {
    forms.push_back({int64_t{1}});
    const size_t inputs = std::min<size_t>(graph.inputs.size(), 6);
    for (size_t i = 0; i < inputs; ++i) forms.push_back({aten::Ref{graph.inputs[i].id}});
  } else if (std::holds_alternative<int64_t>(argument.value)) {
    for (const int64_t value : std::initializer_list<int64_t>{0, -1, 7, 1 << 30, INT64_MAX / 2 + 1,
                                                              INT64_MAX, INT64_MIN}) {
      forms.push_back({value});
    }
  } else if (std::holds_alternative<double>(argument.value)) {
    for (const double value : {0.0, -1.0, 1e300, std::nan("")}) forms.push_back({value});
  }
  return forms;
}

/// All of a load that needs no device. False if the graph is refused.
bool plan(const aten::Graph& source) {
  try {
    const Graph graph = passes::prepare(ops::lower(source), {}, {});
    const std::vector<int64_t> symbols = runtime::typical_symbols(graph);
    runtime::check_element_counts(graph, symbols);
    ShapeClass shapes(symbols);
    kernels::select(graph, {}, {}, shapes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// The graph up to call number `last`, whose results are its outputs.
aten::Graph ending_at(aten::Graph graph, size_t last) {
  graph.nodes.resize(last + 1);
  graph.mutations.clear();
  graph.outputs.clear();
  for (const aten::ValueId id : graph.nodes.back().outputs) {
    if (id >= 0) graph.outputs.push_back({fmt::format("output_{}", id), {aten::Ref{id}}});
  }
  return graph;
}

TEST(DamagedGraphs, ArePlannedOrRefused) {
  const aten::Graph whole = formats::read_model(PUMICE_TEST_DATA "/operators.pt2");
  ASSERT_TRUE(plan(whole));
  int planned = 0;
  int refused = 0;
  for (size_t last = 0; last < whole.nodes.size(); ++last) {
    aten::Graph graph = ending_at(whole, last);
    for (auto& [name, argument] : graph.nodes.back().arguments) {
      const Argument original = argument;
      for (const Argument& form : damaged_forms(original, graph)) {
        argument = form;
        EXPECT_NO_THROW(++(plan(graph) ? planned : refused))
            << graph.nodes.back().op << " " << name;
      }
      argument = original;
    }
  }
  EXPECT_GT(planned, 100);
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace pumice
