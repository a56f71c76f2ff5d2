#include "runtime/api/lowering.hpp"

#include <algorithm>
#include <set>

#include "ir/fail.hpp"
#include "ops/lower/lower.hpp"
#include "platform/interrupt.hpp"

namespace pumice::runtime {
namespace {

Graph lower_method(const aten::Method& method, const Options& options) {
  try {
    return lower_graph(method.graph, options);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("method '{}': {}", method.name, error.what());
  } catch (const FormatError& error) {
    fail<FormatError>("method '{}': {}", method.name, error.what());
  }
}

}  // namespace

Graph lower_graph(const aten::Graph& source, const Options& options) {
  platform::stop_if_interrupted();
  Graph lowered = ops::lower(source);
  ops::set_seed(lowered, options.seed);
  platform::stop_if_interrupted();
  for (const std::string& guard : lowered.unchecked_guards) {
    const std::string message = guard + ", which Pumice cannot check";
    if (options.guards == Guards::strict)
      fail<UnsupportedError>("{}, and guards are strict", message);
    lowered.warnings.push_back(message);
  }
  return lowered;
}

Graph lower_file(const formats::ModelFile& file, const Options& options) {
  return lower_graph(file.method(options.method), options);
}

LoweredMethods lower_methods(const formats::ModelFile& file, const Options& options) {
  std::vector<aten::Method> methods = file.methods();
  LoweredMethods lowered;
  std::set<std::string> written;
  for (aten::Method& method : methods) {
    if (lowered.contains(method.name)) fail<FormatError>("two methods are '{}'", method.name);
    if (methods.size() > 1) method.graph.shared_state.emplace();
    const Graph& graph = lowered[method.name] = lower_method(method, options);
    for (const StateTensor& state : graph.states) {
      if (state.view) written.insert(state.name);
    }
  }
  // A method that only reads such a buffer has taken it for a constant.
  for (aten::Method& method : methods) {
    Graph& graph = lowered[method.name];
    const auto is_state = [&](const Node& node) {
      return node.kind == Kind::weight && written.contains(node.name);
    };
    if (std::ranges::none_of(graph.nodes, is_state)) continue;
    method.graph.shared_state.emplace(written.begin(), written.end());
    graph = lower_method(method, options);
  }
  return lowered;
}

}  // namespace pumice::runtime
