#include "passes/magnitudes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// A constant with fewer elements saves no memory worth its rounding error.
constexpr int64_t least_narrowed_weights = 256;
// A plain sum of more activations than this may overflow.
constexpr int64_t longest_narrow_sum = 256;
// fp16's subnormals begin at 2^-14, and lose a bit with each halving from there.
constexpr double least_normal_half = 0x1p-14;
constexpr double least_harmless_scale = 0x1p-16;

constexpr Magnitude activation{.inexact = true};
constexpr Magnitude outgrown{.inexact = true, .large = true};

// The largest finite magnitude in an array of floats, as bits. Without their signs, floats order as
// their bits do.
template <class Bits>
Bits largest_below(std::span<const std::byte> bytes, Bits infinity) {
  Bits largest = 0;
  for (size_t at = 0; at + sizeof(Bits) <= bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof(Bits));
    bits &= std::numeric_limits<Bits>::max() >> 1;
    largest = std::max(largest, bits < infinity ? bits : Bits{0});
  }
  return largest;
}

// The largest finite magnitude in a weight. Zero for other nodes, and for integer and fp16 weights.
double largest_finite(const Node& node) {
  const std::span<const std::byte> bytes = node.bytes.span;
  switch (node.dtype) {
    case DType::bfloat16:
      return bfloat_to_float(largest_below<uint16_t>(bytes, 0x7f80));
    case DType::float32:
      return std::bit_cast<float>(largest_below<uint32_t>(bytes, 0x7f800000));
    case DType::float64:
      return std::bit_cast<double>(largest_below<uint64_t>(bytes, 0x7ff0000000000000));
    default:
      return 0;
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

Magnitude of_number(double value) {
  const double size = std::isfinite(value) ? std::fabs(value) : 0;
  return {.large = size > half_max, .tiny = size > 0 && size < least_harmless_scale};
}

// Of a product: any factor can make it large or tiny.
Magnitude either(Magnitude a, Magnitude b) {
  return {a.inexact || b.inexact, a.large || b.large, a.tiny || b.tiny};
}

// Of a norm or a bounded function.
Magnitude within_range(Magnitude operand) { return {.inexact = !operand.is_exact()}; }

}  // namespace

std::vector<Term> factors_of(const Node& node) {
  const Operands& operands = node.operands;
  if (node.kind == Kind::matmul) return {operands[Role::lhs], operands[Role::rhs]};
  if (node.kind != Kind::attention) return {};
  return {operands[Role::query], operands[Role::key], operands[Role::value]};
}

Magnitudes::Magnitudes(const Graph& graph, Precision precision) : precision_(precision) {
  for (const Node& node : graph.nodes) {
    largest_.push_back(precision == Precision::model ? 0 : largest_finite(node));
    nodes_.push_back(of_node(node, largest_.back()));
  }
}

Magnitude Magnitudes::of_node(const Node& node, double largest) const {
  if (node.dtype == DType::float16) return activation;
  if (!is_float(node.dtype)) return {};
  if (precision_ == Precision::model) return outgrown;
  if (node.kind == Kind::input) return {.inexact = !node.shape.empty()};
  if (node.kind != Kind::weight) return of(node.body, of_result(node));
  const bool is_matrix =
      node.shape.size() > 1 && numel(node.shape).offset() >= least_narrowed_weights;
  return {is_matrix, largest > half_max, largest > 0 && largest < least_normal_half};
}

Magnitude Magnitudes::of_result(const Node& node) const {
  if (node.operands.empty()) return {};
  if (const std::vector<Term> factors = factors_of(node); !factors.empty()) {
    Magnitude product;
    bool has_activation = false;
    for (const Term& factor : factors) {
      product = either(product, of(factor));
      has_activation |= of(factor).inexact && !of(factor).large;
    }
    // Weights mostly bring what is large back into range.
    product.large &= !has_activation;
    if (node.kind == Kind::attention) product.tiny = of(node.operands[Role::value]).tiny;
    return product;
  }
  const Magnitude element = of(node.operands[Role::element]);
  if (node.kind == Kind::row) return within_range(element);
  if (element.is_exact()) return element;
  const bool is_long_sum = node.combine == Op::add && !scales_result(node.body) &&
                           numel(node.inner).range().max > longest_narrow_sum;
  return node.kind == Kind::scan || is_long_sum || node.combine == Op::mul ? outgrown : element;
}

Magnitude Magnitudes::of(const Term& term, Magnitude result) const {
  Parts parts;
  visit(term, [&](const Term& part) {
    parts[part.hash()] = part.type() == DType::float32 ? of_part(part, parts, result) : Magnitude{};
  });
  return parts[term.hash()];
}

bool Magnitudes::has_large_scale(const Term& quantized) const {
  constexpr double largest_integer = 256;
  return std::ranges::any_of(loads_of(quantized), [&](const Term& load) {
    return largest_[load.node()] * largest_integer > half_max;
  });
}

Magnitude Magnitudes::of_part(const Term& part, const Parts& parts, Magnitude result) const {
  const auto arg = [&](size_t i) { return parts.at(part.args()[i].hash()); };
  // As for a sum, which is tiny only if all of its terms are.
  Magnitude sum;
  bool has_ordinary = false;
  for (size_t i = 0; i < part.args().size(); ++i) {
    sum = either(sum, arg(i));
    const Term& term = part.args()[i];
    has_ordinary |= !arg(i).tiny && term.type() == DType::float32 && term != Term(0.0);
  }
  const Magnitude product = sum;
  sum.tiny &= !has_ordinary;

  switch (part.op()) {
    case Op::constant:
      return of_number(part.real());
    case Op::load:
      return nodes_[part.node()];
    case Op::result:
      return result;
    case Op::cast:
      return part.target() == DType::float16 ? activation : sum;
    case Op::mul:
      // The small scale of quantised weights is made up for by their integers.
      if (contains(part, Op::field))
        return {product.inexact, product.large || has_large_scale(part)};
      return part.args()[0] == part.args()[1] && !product.is_exact() ? outgrown : product;
    case Op::div: {
      const Term& divisor = part.args()[1];
      const bool shrinks = divisor.op() == Op::constant && of_number(1 / divisor.real()).tiny;
      return either(arg(0), {.inexact = !product.is_exact(), .tiny = shrinks});
    }
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round:
      return {.large = sum.large};
    default:
      break;
  }
  const Growth growth = traits_of(part.op()).growth;
  if (growth == Growth::steep) return sum.is_exact() ? Magnitude{} : outgrown;
  if (growth != Growth::bounded) return sum;
  // Near zero these functions are about the identity, so a tiny operand gives a tiny result.
  const bool stays = part.op() == Op::tanh || part.op() == Op::sin || part.op() == Op::log1p;
  return either(within_range(sum), {.tiny = stays && sum.tiny});
}

}  // namespace pumice::passes
