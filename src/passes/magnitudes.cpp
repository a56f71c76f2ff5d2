#include "passes/magnitudes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "passes/passes.hpp"

#include "platform/threads.hpp"

namespace pumice::passes {
namespace {

// A constant with fewer elements saves no memory worth its rounding error.
constexpr int64_t least_narrowed_weights = 256;
// A plain sum of more activations than this may overflow.
constexpr int64_t longest_narrow_sum = 256;
// The many terms of a layer's sum make up for weights and activations down to this scale.
constexpr double least_ordinary_factor = 0x1p-10;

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
  return {.large = size > half_max, .scale = size};
}

Magnitude product_of(Magnitude a, Magnitude b) {
  return {a.inexact || b.inexact, a.large || b.large, a.scale * b.scale};
}

Magnitude sum_of(Magnitude a, Magnitude b) {
  return {a.inexact || b.inexact, a.large || b.large, a.scale + b.scale};
}

// Only the scale of constants is sure enough to divide by.
Magnitude reciprocal_of(Magnitude divisor) {
  const bool is_known = !divisor.inexact && std::isnormal(divisor.scale);
  return {.inexact = divisor.inexact, .scale = is_known ? 1 / divisor.scale : 1};
}

Magnitude root_of(Magnitude square) {
  return {.inexact = square.inexact, .scale = std::sqrt(square.scale)};
}

// Of a norm or a bounded function.
Magnitude within_range(Magnitude operand, double scale = 1) {
  return {.inexact = !operand.is_exact(), .scale = scale};
}

Magnitude of_function(Op op, Magnitude operands) {
  switch (op) {
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round:
      return {.large = operands.large};
    case Op::sqrt:
      return root_of(operands);
    case Op::rsqrt:
      return reciprocal_of(root_of(operands));
    // Near zero these are about the identity.
    case Op::tanh:
    case Op::sin:
    case Op::log1p:
      return within_range(operands, std::min(operands.scale, 1.0));
    default:
      break;
  }
  const Growth growth = traits_of(op).growth;
  if (growth == Growth::steep) return operands.is_exact() ? Magnitude{} : outgrown;
  return growth == Growth::bounded ? within_range(operands) : operands;
}

}  // namespace

std::vector<Term> factors_of(const Node& node) {
  const Operands& operands = node.operands;
  if (node.kind == Kind::matmul) return {operands[Role::lhs], operands[Role::rhs]};
  if (node.kind != Kind::attention) return {};
  return {operands[Role::query], operands[Role::key], operands[Role::value]};
}

Magnitudes::Magnitudes(const Graph& graph, Precision precision) : precision_(precision) {
  largest_.resize(graph.nodes.size());
  size_t bytes = 0;
  for (const Node& node : graph.nodes) bytes += node.bytes.span.size();
  if (precision != Precision::model) {
    platform::in_threads(graph.nodes.size(), platform::threads_for(bytes),
                         [&](size_t id) { largest_[id] = largest_finite(graph.nodes[id]); });
  }
  for (const Node& node : graph.nodes) nodes_.push_back(of_node(node, largest_[nodes_.size()]));
}

Magnitude Magnitudes::of_node(const Node& node, double largest) const {
  if (node.dtype == DType::float16) return activation;
  if (!is_float(node.dtype)) return {};
  if (precision_ == Precision::model) return outgrown;
  if (node.kind == Kind::input) return {.inexact = !node.shape.empty()};
  if (node.kind != Kind::weight) return of(node.body, of_result(node));
  const bool is_matrix =
      node.shape.size() > 1 && numel(node.shape).offset() >= least_narrowed_weights;
  return {is_matrix, largest > half_max, largest};
}

Magnitude Magnitudes::of_result(const Node& node) const {
  if (node.operands.empty()) return {};
  if (const std::vector<Term> factors = factors_of(node); !factors.empty()) {
    Magnitude product;
    bool has_activation = false;
    for (const Term& factor : factors) {
      Magnitude size = of(factor);
      if (size.scale == 0 || size.scale > least_ordinary_factor) size.scale = 1;
      product = product_of(product, size);
      has_activation |= size.inexact && !size.large;
    }
    // Weights mostly bring what is large back into range.
    product.large &= !has_activation;
    if (node.kind == Kind::attention) product.scale = of(node.operands[Role::value]).scale;
    return product;
  }
  const Magnitude element = of(node.operands[Role::element]);
  if (node.kind == Kind::row || node.kind == Kind::moments) return within_range(element);
  if (node.kind == Kind::fourier) return outgrown;
  if (element.is_exact()) return element;
  if (node.kind == Kind::scan || node.combine == Op::mul) return outgrown;
  if (node.combine != Op::add) return element;
  const int64_t count = numel(node.inner).range().max;
  if (scales_result(node.body)) return product_of(element, {.scale = static_cast<double>(count)});
  return count > longest_narrow_sum ? outgrown : element;
}

Magnitude Magnitudes::of(const Term& term, Magnitude result) const {
  Parts parts;
  visit(term, [&](const Term& part) {
    Magnitude size = part.type() == DType::float32 ? of_part(part, parts, result) : Magnitude{};
    // A large bound or mask says nothing of the values beside it, which may still be made tiny.
    if (size.inexact && !part.args().empty()) size.scale = std::min(size.scale, 1.0);
    parts[part.hash()] = size;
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
  switch (part.op()) {
    case Op::constant:
      return of_number(part.real());
    case Op::load:
      return nodes_[part.node()];
    case Op::result:
      return result;
    case Op::cast:
      return part.target() == DType::float16 ? activation : arg(0);
    case Op::mul: {
      const Magnitude product = product_of(arg(0), arg(1));
      // The small scale of quantised weights is made up for by their integers.
      if (contains(part, Op::field))
        return {product.inexact, product.large || has_large_scale(part)};
      return part.args()[0] == part.args()[1] && !product.is_exact() ? outgrown : product;
    }
    case Op::div:
      return product_of(arg(0), reciprocal_of(arg(1)));
    default:
      break;
  }
  std::optional<Magnitude> operands;
  for (size_t i = 0; i < part.args().size(); ++i) {
    if (part.args()[i].type() != DType::float32) continue;
    operands = operands ? sum_of(*operands, arg(i)) : arg(i);
  }
  return of_function(part.op(), operands.value_or(Magnitude{}));
}

}  // namespace pumice::passes
