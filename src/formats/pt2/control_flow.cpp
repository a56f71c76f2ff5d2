// PyTorch's branches and loops, whose arguments go by position.
#include <algorithm>
#include <array>

#include "formats/binary.hpp"
#include "formats/pt2/nodes.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

/// What an operator takes. The last is always the list of the outer values that its bodies use.
struct ControlFlowSchema {
  std::string_view op;
  std::array<std::string_view, 4> arguments;
};

constexpr std::array<ControlFlowSchema, 4> control_flow_schemas = {{
    {"higher_order.cond", {"pred", "body", "body", "outer"}},
    {"higher_order.while_loop", {"body", "body", "carried", "outer"}},
    {"higher_order.scan", {"body", "carried", "xs", "outer"}},
    {"higher_order.map_impl", {"body", "xs", "outer"}},
}};

const aten::Argument::List& list_in(const aten::Argument& argument) {
  if (const auto* list = std::get_if<aten::Argument::List>(&argument.value)) return *list;
  fail<FormatError>("the operands of a branch or loop are no list");
}

}  // namespace

aten::Body Scope::read_body(const Json& subgraph, size_t parameters,
                            const aten::Argument::List& outer) {
  const Json::array_t& inputs = items_of(subgraph.at("inputs"));
  if (inputs.size() != parameters + outer.size()) {
    fail<FormatError>("a subgraph takes {} values, but is given {}", inputs.size(),
                      parameters + outer.size());
  }
  aten::Body body;
  Scope inner(builder_, subgraph, autocast_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<std::string> names = names_in(inputs[i]);
    if (names.size() != 1) fail<FormatError>("a subgraph takes a list");
    const std::string& name = names.front();
    if (i < parameters) {
      body.parameters.push_back(inner.define(name));
    } else {
      inner.bind(name, outer[i - parameters]);
    }
  }
  body.nodes = builder_.nested([&] { inner.read_nodes(); });
  for (const Json& output : items_of(subgraph.at("outputs"))) {
    body.results.push_back(inner.argument(output));
  }
  return body;
}

bool Scope::read_control_flow(const Json& json, const std::string& op) {
  const auto schema = std::ranges::find(control_flow_schemas, op, &ControlFlowSchema::op);
  if (schema == control_flow_schemas.end()) return false;
  aten::Node node{.op = op};
  std::vector<const Json*> subgraphs;
  aten::Argument::List outer;
  size_t parameters = 0;
  const Json::array_t& inputs = items_of(json.at("inputs"));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Json& given = inputs[i].at("arg");
    const std::string_view role = i < schema->arguments.size() ? schema->arguments.at(i) : "";
    if (role == "body") {
      subgraphs.push_back(&given.at("as_graph").at("graph"));
    } else if (role == "outer") {
      outer = list_in(argument(given));
    } else {
      const std::string name(role.empty() ? printable(text_of(inputs[i].at("name"))) : role);
      node.arguments.push_back({name, argument(given)});
      if (role == "carried" || role == "xs") {
        parameters += list_in(node.arguments.back().argument).size();
      }
    }
  }
  for (const Json* subgraph : subgraphs) {
    node.bodies.push_back(read_body(*subgraph, parameters, outer));
  }
  add_call(json, std::move(node));
  return true;
}

}  // namespace pumice::formats::pt2
