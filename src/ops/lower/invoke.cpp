#include "ops/lower/invoke.hpp"

#include <algorithm>

#include "ops/lower/scope.hpp"

namespace pumice::ops {

Operand forwarded(Call& call, const std::string& name) {
  if (!call.has(name)) return {name, aten::Argument()};
  const auto& arguments = call.node().arguments;
  return {name, std::ranges::find(arguments, name, &aten::NamedArgument::name)->argument};
}

Value invoke(Call& call, const std::string& op, const std::vector<Operand>& operands) {
  Scope& scope = call.scope();
  aten::Node node = {op, call.node().name, call.node().module, {}, {0}};
  for (const auto& [name, operand] : operands) {
    if (const auto* value = std::get_if<Value>(&operand)) {
      const TensorRef tensor = scope.root(node_of(call, *value), contiguous(value->shape()));
      node.arguments.push_back({name, {aten::Ref{scope.temporary(tensor)}}});
    } else {
      node.arguments.push_back({name, std::get<aten::Argument>(operand)});
    }
  }
  const auto match = table().find(op);
  if (!match) fail<UnsupportedError>("it needs {}", op);
  Call inner(scope, node);
  const Value result = std::get<Value>(match->entry->lower(inner).list.at(0));
  return {&call, result.shape(), result.dtype(), result.term()};
}

}  // namespace pumice::ops
