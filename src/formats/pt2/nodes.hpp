#pragma once

#include <string>
#include <unordered_map>

#include "formats/builder.hpp"
#include "formats/pt2/json.hpp"
#include "formats/pt2/subclass.hpp"

namespace pumice::formats::pt2 {

/// Reads the nodes of one graph or subgraph, each of which has names of its own.
class Scope {
 public:
  Scope(GraphBuilder& builder, const Json& graph, bool autocast = false)
      : builder_(builder), graph_(graph), autocast_(autocast) {}

  aten::ValueId define(const std::string& name);
  /// A weight whose inner tensors join the graph as nodes take them out.
  void define_wrapper(const std::string& name, const PickledTensor& wrapper);
  aten::Argument lookup(const std::string& name) const;
  aten::Argument argument(const Json& json);
  void read_nodes();

 private:
  void bind(const std::string& name, aten::Argument value);
  aten::Argument item(std::string_view kind, const Json& value);
  void read_call(const Json& json, std::string op);
  void read_effect(const Json& json);
  void read_inner_tensor(const Json& json);
  void inline_subgraph(const Json& json, size_t position, bool autocast);
  // These two are in control_flow.cpp. The first returns whether `op` is a branch or a loop.
  bool read_control_flow(const Json& json, const std::string& op);
  /// The subgraph's first `parameters` inputs are values of its own, and the others are `outer`.
  aten::Body read_body(const Json& subgraph, size_t parameters, const aten::Argument::List& outer);
  void add_call(const Json& json, aten::Node node);
  void apply_autocast(const Json& json, aten::Node& node);
  std::optional<DType> float_dtype(const Json& argument) const;

  GraphBuilder& builder_;
  const Json& graph_;
  bool autocast_;
  std::unordered_map<std::string, aten::Argument> values_;
  std::unordered_map<std::string, PickledTensor> wrappers_;
};

/// The names that an argument defines when it is a result or a graph's input: one for each tensor
/// or number in it, and an empty one for a constant or None.
std::vector<std::string> names_in(const Json& argument);

}  // namespace pumice::formats::pt2
