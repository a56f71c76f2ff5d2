// Which tensors `precision=fp16` stores in 16 bits: activations and large weights, but not what
// is likely to outgrow that range, nor positions and the like, which need every digit.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// In this order: a value is of the highest grade among its operands.
enum class Grade {
  /// Made of integers and small constants alone.
  exact,
  narrow,
  /// May be beyond fp16's range.
  wide,
};

// A constant with fewer elements saves no memory worth its rounding error.
constexpr int64_t least_narrowed_weights = 256;
// A plain sum of more activations than this may overflow.
constexpr int64_t longest_narrow_sum = 256;

bool beyond_half(double value) { return std::isfinite(value) && std::fabs(value) > half_max; }

// `Bits` holds one element, whose magnitudes order as its bits do.
template <class Bits>
bool any_between(std::span<const std::byte> bytes, Bits low, Bits high) {
  bool found = false;
  for (size_t at = 0; at + sizeof(Bits) <= bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof(Bits));
    bits &= std::numeric_limits<Bits>::max() >> 1;
    found |= bits > low && bits < high;
  }
  return found;
}

// Between 65504 and infinity.
bool any_beyond_half(const Node& weight) {
  switch (weight.dtype) {
    case DType::bfloat16:
      return any_between<uint16_t>(weight.bytes.span, 0x477f, 0x7f80);
    case DType::float32:
      return any_between<uint32_t>(weight.bytes.span, 0x477fe000, 0x7f800000);
    case DType::float64:
      return any_between<uint64_t>(weight.bytes.span, 0x40effc0000000000, 0x7ff0000000000000);
    default:
      return false;
  }
}

// Whether the body divides the sum, as a mean does.
bool scales_result(const Term& body) {
  bool scales = false;
  visit(body, [&](const Term& part) {
    if (part.op() != Op::mul && part.op() != Op::div) return;
    const Term& by = part.args()[1];
    scales |= part.args()[0].op() == Op::result && by.indices() == 0 && loads_of(by).empty();
  });
  return scales;
}

// Whether the term is as it was loaded, rounded to fp16 or unpacked from quantised weights.
bool is_unchanged(const Term& term) {
  return only_moves(term) || (term.op() == Op::cast && term.target() == DType::float16) ||
         contains(term, Op::field);
}

// Reductions over whole dimensions, and what is made of those alone. They are small, and with their
// epsilons and reciprocals they reach both ends of the range.
bool is_statistic(const Graph& graph, const Node& node, const std::vector<bool>& statistics) {
  if (node.kind == Kind::reduce)
    return !node.operands.has(Role::step_limit) && !slides_window(node);
  std::vector<NodeId> inputs = node.inputs();
  std::erase_if(inputs, [&](NodeId input) { return graph.nodes[input].constant; });
  return node.kind == Kind::map && !inputs.empty() &&
         std::ranges::all_of(inputs, [&](NodeId input) { return statistics[input]; });
}

class Grader {
 public:
  Grader(const Graph& graph, Precision precision) : graph_(graph), precision_(precision) {}

  /// Grades the next node, and tells whether its operands may be rounded to fp16.
  bool add(const Node& node) {
    std::vector<Grade> operands;
    for (const Term& operand : node.operands) operands.push_back(grade(operand, Grade::exact));
    if (node.kind == Kind::attention) operands.resize(3);
    const Grade highest = operands.empty() ? Grade::exact : std::ranges::max(operands);
    const Grade own =
        node.terms().empty() ? of_data(node) : grade(node.body, of_result(node, operands));
    if (node.dtype == DType::float16) {
      grades_.push_back(Grade::narrow);
    } else if (is_float(node.dtype)) {
      grades_.push_back(precision_ == Precision::fp16 ? own : Grade::wide);
    } else {
      grades_.push_back(Grade::exact);
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] == Grade::exact && !is_constant(graph_, node.operands.begin()[i]))
        return false;
    }
    // A half tensor that the model widened before multiplying loses nothing by being rounded again.
    const auto factors =
        std::span(node.operands.begin(), node.operands.end()).first(operands.size());
    return highest == Grade::narrow &&
           (precision_ == Precision::fp16 || node.dtype == DType::float16 ||
            std::ranges::all_of(factors, is_unchanged));
  }

  Grade last() const { return grades_.back(); }

 private:
  Grade of_data(const Node& node) const {
    if (precision_ != Precision::fp16) return Grade::wide;
    if (node.kind == Kind::input) return node.shape.empty() ? Grade::exact : Grade::narrow;
    if (any_beyond_half(node)) return Grade::wide;
    const bool large =
        node.shape.size() > 1 && numel(node.shape).offset() >= least_narrowed_weights;
    return large ? Grade::narrow : Grade::exact;
  }

  Grade of_result(const Node& node, const std::vector<Grade>& operands) const {
    if (operands.empty()) return Grade::exact;
    const Grade highest = std::ranges::max(operands);
    if (node.kind == Kind::row) return std::min(highest, Grade::narrow);
    if (node.kind == Kind::scan) return highest == Grade::exact ? highest : Grade::wide;
    if (node.kind != Kind::reduce) {
      return std::ranges::count(operands, Grade::narrow) > 0 ? Grade::narrow : highest;
    }
    const bool long_sum = node.combine == Op::add && !scales_result(node.body) &&
                          numel(node.inner).range().max > longest_narrow_sum;
    return highest == Grade::narrow && (long_sum || node.combine == Op::mul) ? Grade::wide
                                                                             : highest;
  }

  Grade grade(const Term& term, Grade result) const {
    std::unordered_map<uint64_t, Grade> grades;
    visit(term, [&](const Term& part) {
      Grade highest = Grade::exact;
      for (const Term& arg : part.args()) highest = std::max(highest, grades[arg.hash()]);
      const bool counts = part.type() == DType::float32;
      grades[part.hash()] = counts ? of_part(part, highest, result, grades) : Grade::exact;
    });
    return grades[term.hash()];
  }

  Grade of_part(const Term& part, Grade highest, Grade result,
                std::unordered_map<uint64_t, Grade>& grades) const {
    const Grade grown = highest == Grade::exact ? Grade::exact : Grade::wide;
    switch (part.op()) {
      case Op::constant:
        return beyond_half(part.real()) ? Grade::wide : Grade::exact;
      case Op::load:
        return grades_[part.node()];
      case Op::result:
        return result;
      case Op::cast:
        return part.target() == DType::float16 ? Grade::narrow : highest;
      case Op::mul:
        return part.args()[0] == part.args()[1] ? grown : highest;
      case Op::div:
        return std::max(grades[part.args()[0].hash()], std::min(highest, Grade::narrow));
      case Op::pow:
      case Op::exp:
      case Op::expm1:
        return grown;
      default: {
        const bool bounded = traits_of(part.op()).growth == Growth::bounded;
        return bounded ? std::min(highest, Grade::narrow) : highest;
      }
    }
  }

  const Graph& graph_;
  Precision precision_;
  std::vector<Grade> grades_;
};

// Makes the kernels of each call read a 16-bit copy of each constant in `narrowed`.
void read_narrow_copies(Graph& graph, const std::vector<bool>& narrowed) {
  for (size_t id = 0; id < narrowed.size(); ++id) {
    if (graph.nodes[id].constant) continue;
    for (NodeId input : graph.nodes[id].inputs()) {
      if (!narrowed[input]) continue;
      const NodeId copy = add_copy(graph, input);
      graph.nodes[copy].layout.dtype = DType::float16;
      replace_loads(graph.nodes[id], input,
                    [&](const Index& index) { return graph.load(copy, index); });
    }
  }
}

}  // namespace

void choose_precision(Graph& graph, Precision precision) {
  const std::vector<bool> is_output = mark_outputs(graph);
  std::vector<bool> narrowed(graph.nodes.size());
  std::vector<bool> statistics(graph.nodes.size());
  Grader grader(graph, precision);
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    node.half_operands = grader.add(node);
    statistics[id] = is_statistic(graph, node, statistics);
    node.layout = Layout::dense(node.dtype, node.shape.size());
    // Storing rounds too, and in fewer instructions.
    const bool rounds = node.body.op() == Op::cast && node.body.target() == DType::float16;
    if (rounds && node.dtype == DType::float16 && !node.operands.empty())
      node.body = cast(node.body.args()[0], DType::float32);
    if (node.kind == Kind::input || is_output[id]) continue;
    if (node.dtype == DType::float64 && node.kind != Kind::weight)
      node.layout.dtype = DType::float32;
    if (precision != Precision::fp16 || node.dtype == DType::float16) continue;
    if (grader.last() != Grade::narrow || statistics[id]) continue;
    narrowed[id] = node.constant;
    if (!node.constant) node.layout.dtype = DType::float16;
  }
  read_narrow_copies(graph, narrowed);
}

}  // namespace pumice::passes
