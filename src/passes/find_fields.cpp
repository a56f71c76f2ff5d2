// Quantised weights are int8 tensors that the model widens to floats, a byte or four bits at a
// time. Seen as words with bit fields, they are read in wide loads and unpacked in few
// instructions.
#include <algorithm>
#include <map>

#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// The term without conversions between integer types that all hold the range of int8.
const Term& without_widening(const Term& term) {
  const bool widens = term.op() == Op::cast && is_integer(term.target()) &&
                      term.target() != DType::uint8 && term.args()[0].type() != DType::float32;
  return widens ? without_widening(term.args()[0]) : term;
}

struct Field {
  Term byte;
  /// Of its lowest bit within the byte.
  Expr place;
  int width = 8;
};

// `(byte << shift) >> 4` in int8, where the shift is 4 or 0 by an index.
std::optional<Field> as_nibble(const Term& term) {
  if (term.op() != Op::shift_right || term.args()[1] != Term(4)) return std::nullopt;
  const Term& wrapped = term.args()[0];
  if (wrapped.op() != Op::cast || wrapped.target() != DType::int8) return std::nullopt;
  const Term& raised = wrapped.args()[0];
  if (raised.op() != Op::shift_left) return std::nullopt;
  const Term& shift = without_widening(raised.args()[1]);
  if (shift.op() != Op::index || !proven(within(shift.exprs()[0], 5))) return std::nullopt;
  return Field{raised.args()[0], 4 - shift.exprs()[0], 4};
}

class FieldFinder {
 public:
  explicit FieldFinder(Graph& graph) : graph_(graph) {}

  Term operator()(const Term& part) {
    if (part.op() != Op::cast || !is_float(part.target())) return part;
    const Term& integer = part.args()[0];
    const bool narrowed = integer.op() == Op::cast && integer.target() == DType::int8;
    const Field field = as_nibble(narrowed ? integer.args()[0] : integer).value_or(Field{integer});
    if (field.byte.op() != Op::load || !is_packed(graph_.nodes[field.byte.node()])) return part;
    Index index = field.byte.exprs();
    const Expr at = join_remainders(8 * (index.back() % 4) + field.place);
    index.back() = index.back() / 4;
    // Every float type holds these values exactly.
    return apply(Op::field,
                 {graph_.load(words_of(field.byte.node()), index), Term::index(at), field.width});
  }

 private:
  static bool is_packed(const Node& node) {
    return node.kind == Kind::weight && node.dtype == DType::int8 && node.shape.size() >= 2 &&
           node.shape.back() % 4 == 0;
  }

  NodeId words_of(NodeId bytes) {
    if (const auto known = words_.find(bytes); known != words_.end()) return known->second;
    Node words = graph_.nodes[bytes];
    words.dtype = DType::int32;
    words.shape.back() = words.shape.back() / 4;
    return words_[bytes] = graph_.add(std::move(words));
  }

  Graph& graph_;
  std::map<NodeId, NodeId> words_;
};

}  // namespace

void find_fields(Graph& graph) {
  FieldFinder finder(graph);
  for (size_t id = 0, count = graph.nodes.size(); id < count; ++id) {
    const auto unpacks = [&](const Term& term) { return unpacks_weights(graph, term); };
    if (std::ranges::none_of(graph.nodes[id].terms(), unpacks)) continue;
    Node node = graph.nodes[id];
    node.transform([&](const Term& term) { return rewrite(term, std::ref(finder)); });
    graph.nodes[id] = std::move(node);
  }
}

}  // namespace pumice::passes
