#include "ir/graph/graph.hpp"

#include <algorithm>

#include "ir/symbolic/polynomial.hpp"

namespace pumice {

std::vector<Term> Node::terms() const {
  if (kind == Kind::input || kind == Kind::weight) return {};
  std::vector<Term> all = operands;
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

Term identity_of(Op fold, DType type) {
  if (fold == Op::add || fold == Op::mul) return Term::constant(int64_t{fold == Op::mul}, type);
  const bool highest = fold == Op::minimum;
  if (type == DType::boolean) return highest;
  auto extreme = [&]<class T>(T high, T low) { return Term(highest ? high : low); };
  if (type == DType::int64) return extreme(Range().max, Range().min);
  if (type == DType::int32) return extreme(INT32_MAX, INT32_MIN);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return extreme(infinity, -infinity);
}

}  // namespace pumice
