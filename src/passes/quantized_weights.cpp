// Quantised weights are int8 tensors that the model widens to floats, whole or a few bits at a
// time. Seen as bit fields of 32-bit words, they are read in wide loads and unpacked in few
// instructions.
#include <algorithm>
#include <map>

#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

/// The bits [low, high) of a loaded byte, as a signed number. Bits below 0 are zeros.
struct BitField {
  Term byte;
  Expr low = 0;
  Expr high = 8;
};

// The term without conversions between integer types that all hold the range of int8.
const Term& without_widening(const Term& term) {
  const bool widens = term.op() == Op::cast && is_integer(term.target()) &&
                      term.target() != DType::uint8 && term.args()[0].type() != DType::float32;
  return widens ? without_widening(term.args()[0]) : term;
}

// The distance of a shift, if it is known to be within a byte. It may vary with the index.
std::optional<Expr> shift_distance(const Term& shift) {
  const Term& term = without_widening(shift);
  if (term.op() != Op::index && term.op() != Op::constant) return std::nullopt;
  const Expr distance = term.op() == Op::index ? term.exprs()[0] : Expr(term.integer());
  return proven(within(distance, 8)) ? std::optional(distance) : std::nullopt;
}

// Follows an integer term back to a loaded byte, one shift or cast at a time, so that any order of
// them in the model is recognised.
std::optional<BitField> as_bit_field(const Term& term) {
  if (term.op() == Op::load && term.target() == DType::int8) return BitField{term};
  const bool shifts = term.op() == Op::shift_left || term.op() == Op::shift_right;
  const bool converts =
      term.op() == Op::cast && is_integer(term.target()) && term.target() != DType::uint8;
  auto field = shifts || converts ? as_bit_field(term.args()[0]) : std::nullopt;
  if (!field) return std::nullopt;
  if (converts) {
    const Expr kept = field->low + 8 * int64_t(size_of(term.target()));
    if (proven(less_equal(kept, field->high))) field->high = kept;
    return proven(less_equal(field->high, kept)) ? field : std::nullopt;
  }
  const auto distance = shift_distance(term.args()[1]);
  if (!distance) return std::nullopt;
  field->low = term.op() == Op::shift_left ? field->low - *distance : field->low + *distance;
  const Expr width = field->high - field->low;
  return proven(within(width - 1, 32)) ? field : std::nullopt;
}

class BitFieldRewriter {
 public:
  explicit BitFieldRewriter(Graph& graph) : graph_(graph) {}

  Term operator()(const Term& part) {
    if (part.op() != Op::cast || !is_float(part.target())) return part;
    const auto field = as_bit_field(part.args()[0]);
    if (!field || !is_packed(graph_.nodes[field->byte.node()])) return part;
    // These are the widths that the kernels have tilings for.
    const Expr width = field->high - field->low;
    if ((width != 4 && width != 8) || !never_negative(field->low)) return part;
    Index index = field->byte.exprs();
    const Expr at = join_remainders(8 * (index.back() % 4) + field->low);
    index.back() = index.back() / 4;
    const Term word = graph_.load(words_of(field->byte.node()), index);
    // Every float type holds these values exactly.
    return apply(Op::field, {word, Term::index(at), static_cast<int>(width.offset())});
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

void find_quantized_weights(Graph& graph) {
  BitFieldRewriter rewriter(graph);
  for (size_t id = 0, count = graph.nodes.size(); id < count; ++id) {
    const auto unpacks = [&](const Term& term) { return unpacks_weights(graph, term); };
    if (std::ranges::none_of(graph.nodes[id].terms(), unpacks)) continue;
    Node node = graph.nodes[id];
    node.transform([&](const Term& term) { return rewrite(term, std::ref(rewriter)); });
    graph.nodes[id] = std::move(node);
  }
}

}  // namespace pumice::passes
