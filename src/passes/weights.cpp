#include <algorithm>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// The order in which the node's kernel walks its index variables: a matmul along K, and a
// reduction along the quads of its output.
std::vector<int> reading_order(const Node& node) {
  std::vector<int> order = node.layout.order;
  const std::vector<int> inner = sequence(node.shape.size(), node.domain().size());
  order.insert(node.kind == Kind::matmul ? order.end() : order.begin(), inner.begin(), inner.end());
  return order;
}

bool is_plain_copy(const Graph& graph, const Node& node) {
  if (node.body.op() != Op::load || node.layout.padded) return false;
  const Node& source = graph.nodes[node.body.node()];
  return source.layout.dtype == node.layout.dtype &&
         dot(node.body.exprs(), source.layout.strides(source.shape)) ==
             flatten(variables(node.shape), node.shape);
}

// Adreno caches what it reads from textures close to its cores, and not what it reads from buffers.
bool belongs_in_texture(const Node& weight, const Target& target) {
  const bool wanted =
      target.vendor == Vendor::qualcomm || std::ranges::count(target.forced, "weight_texture") > 0;
  const int64_t texels = weight.layout.quads(weight.shape).offset();
  return wanted && texels <= int64_t{texture_width} * target.texture_size;
}

// For a constant factor: a load from a copy that is made at load, in the order and dtype that the
// node's kernel reads. Returns the factor itself where a copy would gain nothing.
Term prepacked(Graph& graph, const Node& node, const Term& factor, const Target& target) {
  if (!is_constant(graph, factor) || unpacks_weights(graph, factor)) return factor;
  int64_t stored = 0;
  for (const Term& load : loads_of(factor))
    stored += numel(graph.nodes[load.node()].shape).offset();
  const Term load = hoist(graph, node, factor, reading_order(node));
  Node& copy = graph.nodes[load.node()];
  // A constant image under a sliding window would grow by the window's size.
  if (copy.shape.empty() || numel(copy.shape).offset() > 3 * stored) return factor;
  if (factor.op() == Op::load) copy.layout.dtype = graph.nodes[factor.node()].layout.dtype;
  if (node.kind == Kind::matmul && node.half_operands) copy.layout.dtype = DType::float16;
  if (copy.layout.dtype == DType::float64) copy.layout.dtype = DType::float32;
  copy.layout = packed_along(copy, static_cast<int>(copy.shape.size()) - 1, true);
  if (node.kind == Kind::matmul && belongs_in_texture(copy, target)) {
    copy.layout.storage = Storage::texture;
    return load;
  }
  return is_plain_copy(graph, copy) ? factor : load;
}

}  // namespace

void pack_weights(Graph& graph, const Target& target) {
  for (size_t id = 0, count = graph.nodes.size(); id < count; ++id) {
    Node node = graph.nodes[id];
    if (node.constant) continue;
    if (node.kind == Kind::matmul) {
      for (Term& operand : node.operands) operand = prepacked(graph, node, operand, target);
    } else if (node.kind == Kind::reduce && node.operands[Role::element].op() == Op::mul) {
      const std::vector<Term> factors = node.operands[Role::element].args();
      const Term first = prepacked(graph, node, factors[0], target);
      node.operands.set(Role::element, first * prepacked(graph, node, factors[1], target));
    }
    graph.nodes[id] = std::move(node);
  }
}

void join_constant_copies(Graph& graph) {
  const std::vector<int> readers = count_readers(graph);
  for (Node& node : graph.nodes) {
    if (!node.constant || node.kind != Kind::map || node.body.op() != Op::load) continue;
    const Node& source = graph.nodes[node.body.node()];
    if (source.kind != Kind::map || readers[node.body.node()] != 1) continue;
    if (size_of(source.layout.dtype) < size_of(node.layout.dtype)) continue;
    node.body = substitute(source.body, node.body.exprs());
  }
}

}  // namespace pumice::passes
