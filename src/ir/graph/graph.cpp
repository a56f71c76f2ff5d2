#include "ir/graph/graph.hpp"

#include <algorithm>
#include <bit>

#include "ir/hash.hpp"
#include "ir/symbolic/polynomial.hpp"

namespace pumice {

std::vector<Term> Node::terms() const {
  if (kind == Kind::input || kind == Kind::weight) return {};
  std::vector<Term> all(operands.begin(), operands.end());
  all.push_back(body);
  return all;
}

Shape Node::domain() const {
  Shape extents = shape;
  extents.insert(extents.end(), inner.begin(), inner.end());
  return extents;
}

std::vector<NodeId> Node::inputs() const {
  std::vector<NodeId> ids;
  for (const Term& term : terms()) {
    visit(term, [&](const Term& part) {
      if (part.op() == Op::load && std::ranges::find(ids, part.node()) == ids.end()) {
        ids.push_back(part.node());
      }
    });
  }
  return ids;
}

uint64_t Node::fingerprint() const {
  uint64_t hash = 0;
  auto mix = [&](auto value) { hash = hash_combine(hash, static_cast<uint64_t>(value)); };
  mix(kind);
  mix(dtype);
  mix(combine);
  mix(norm);
  mix(exponent_sign);
  mix(std::bit_cast<uint64_t>(epsilon));
  mix(shape.size());
  for (const Expr& size : shape) mix(size.hash());
  for (const Expr& size : inner) mix(size.hash());
  for (const Term& term : terms()) mix(term.hash());
  for (int axis : axes) mix(axis);
  mix(layout.storage);
  mix(layout.dtype);
  mix(layout.padded);
  for (int dim : layout.order) mix(dim);
  return hash;
}

void Node::transform(const std::function<Term(const Term&)>& change) {
  for (Term& operand : operands) operand = change(operand);
  body = change(body);
}

NodeId Graph::add(Node node) {
  node.constant = node.kind != Kind::input && std::ranges::none_of(node.shape, has_symbols) &&
                  std::ranges::none_of(node.inner, has_symbols);
  for (const Term& term : node.terms()) {
    if (!node.constant) break;
    visit(term, [&](const Term& part) {
      if (part.op() == Op::load) node.constant &= nodes[part.node()].constant;
      node.constant &= std::ranges::none_of(part.exprs(), has_symbols);
    });
  }
  nodes.push_back(std::move(node));
  return static_cast<NodeId>(nodes.size()) - 1;
}

Term Graph::load(NodeId id, Index index) const {
  return Term::load(id, nodes[id].dtype, std::move(index));
}

std::vector<NodeId> Graph::parameters() const {
  std::vector<NodeId> ids;
  for (const Endpoint& input : inputs) ids.push_back(input.node);
  for (const StateTensor& state : states) ids.push_back(state.before);
  return ids;
}

std::vector<NodeId> Graph::results() const {
  std::vector<NodeId> ids;
  for (const NodeId* field : const_cast<Graph*>(this)->result_fields()) ids.push_back(*field);
  return ids;
}

std::vector<NodeId*> Graph::result_fields() {
  std::vector<NodeId*> fields;
  for (Endpoint& output : outputs) fields.push_back(&output.node);
  for (StateTensor& state : states) fields.push_back(&state.after);
  if (commit_flag) fields.push_back(&*commit_flag);
  return fields;
}

bool is_fourier_length(int64_t points) {
  if (points < 2 || points > 2048) return false;
  for (const int prime : {2, 3, 5, 7}) {
    while (points % prime == 0) points /= prime;
  }
  return points == 1;
}

Term identity_of(Op combine, DType type) {
  if (combine == Op::add || combine == Op::mul)
    return Term::constant(int64_t{combine == Op::mul}, type);
  const bool highest = combine == Op::minimum;
  if (type == DType::boolean) return highest;
  auto extreme = [&]<class T>(T high, T low) { return Term(highest ? high : low); };
  if (type == DType::int64) return extreme(Range().max, Range().min);
  if (type == DType::int32) return extreme(INT32_MAX, INT32_MIN);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return extreme(infinity, -infinity);
}

}  // namespace pumice
