// A device may allow as few as four buffers per shader, and an operator may read any number.
#include <algorithm>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// The dtype that holds the elements of both. Floats travel among integers as their bits.
DType common_dtype(const Node& a, const Node& b) {
  if (a.layout.dtype == b.layout.dtype) return a.layout.dtype;
  if (is_float(a.dtype) && is_float(b.dtype)) return DType::float32;
  return a.dtype == DType::int64 || b.dtype == DType::int64 ? DType::int64 : DType::int32;
}

Term put_into(const Term& value, DType joint) {
  const bool as_bits = value.type() == DType::float32 && !is_float(joint);
  return cast(as_bits ? bitcast(value) : value, compute_type(joint));
}

Term take_out(const Term& value, DType own) {
  if (is_float(own) && value.type() != DType::float32) return bitcast(cast(value, DType::int32));
  return cast(value, compute_type(own));
}

// Makes the node read two of its inputs from one tensor that holds them end to end.
void join_inputs(Graph& graph, NodeId id, NodeId first, NodeId second) {
  const Node a = graph.nodes[first];
  const Node b = graph.nodes[second];
  const DType dtype = common_dtype(a, b);
  const Expr start = round_up(numel(a.shape), 4);
  const Expr length = start + numel(b.shape);
  const Expr at = Expr::index(0, length);
  const Term head = put_into(graph.load(first, unflatten(at, a.shape)), dtype);
  const Term tail = put_into(graph.load(second, unflatten(at - start, b.shape)), dtype);
  const Term body =
      guard(less(at, start), guard(less(at, numel(a.shape)), head, Term::constant(0, dtype)), tail);
  // If the passes chose fp16 for either tensor, the joined one counts as narrowed too, so that an
  // overflow can move it to fp32 along with them.
  const bool narrowed = dtype == DType::float16 && (a.dtype != dtype || b.dtype != dtype);
  const NodeId joint =
      add_map(graph, {length}, narrowed ? DType::float32 : dtype, body, graph.nodes[id]);
  graph.nodes[joint].layout.dtype = dtype;
  auto redirect = [&](NodeId source, const Node& tensor, const Expr& base) {
    replace_loads(graph.nodes[id], source, [&](const Index& index) {
      return take_out(graph.load(joint, {base + flatten(index, tensor.shape)}), tensor.dtype);
    });
  };
  redirect(first, a, 0);
  redirect(second, b, start);
}

}  // namespace

void fit_bindings(Graph& graph, const Budget& budget) {
  for (NodeId id = 0, count = static_cast<NodeId>(graph.nodes.size()); id < count; ++id) {
    while (budget.used_by(graph, graph.nodes[id]) > budget.inputs) {
      // Constants first, which are joined once at load, then the smallest.
      std::vector<NodeId> inputs = graph.nodes[id].inputs();
      auto bytes = [&](NodeId input) {
        return estimate(graph.nodes[input].layout.bytes(graph.nodes[input].shape), graph.symbols);
      };
      std::erase_if(inputs, [&](NodeId input) {
        return bytes(input) > budget.target.binding_bytes / 4 ||
               input == graph.nodes[id].overwrites;
      });
      if (inputs.size() < 2) break;
      std::ranges::stable_sort(inputs, {}, [&](NodeId input) {
        return std::pair(!graph.nodes[input].constant, bytes(input));
      });
      join_inputs(graph, id, inputs[0], inputs[1]);
    }
  }
}

}  // namespace pumice::passes
