// Index arithmetic. Whatever the host can compute becomes a parameter.
#include <algorithm>
#include <bit>

#include <fmt/ranges.h>

#include "ir/fail.hpp"
#include "shader/emitter.hpp"

namespace pumice::shader {
namespace {

// GPUs have no integer divider. For 0 <= x < 2^31, x / d is (x + high_word(x * magic)) >> shift,
// after Granlund and Montgomery, "Division by invariant integers using multiplication".
uint64_t clamped(int64_t divisor) { return std::clamp<int64_t>(divisor, 1, int64_t{1} << 31); }

int64_t division_shift(std::span<const int64_t> x) { return std::bit_width(clamped(x[0]) - 1); }

int64_t division_magic(std::span<const int64_t> x) {
  const uint64_t divisor = clamped(x[0]);
  const uint64_t excess = (uint64_t{1} << division_shift(x)) - divisor;
  return static_cast<int64_t>((excess << 32) / divisor + 1);
}

int64_t single_bits(std::span<const int64_t> x) {
  return std::bit_cast<int32_t>(static_cast<float>(std::bit_cast<double>(x[0])));
}

int64_t high_word(std::span<const int64_t> x) { return x[0] >> 32; }

// A literal divisor lets the driver constant-fold the coordinates of an unrolled window.
constexpr int64_t small_divisor = 16;

}  // namespace

Emitter::Components Emitter::components_of(const Expr& expr) {
  if ((expr.indices() & 1) == 0) return {expr, expr, expr, expr};
  return {substitute(expr, {0}), substitute(expr, {1}), substitute(expr, {2}),
          substitute(expr, {3})};
}

bool Emitter::same_in_all_components(const Expr& expr) {
  const Components components = components_of(expr);
  return std::ranges::count(components, components[0]) == 4;
}

std::string Emitter::quotient(const std::string& dividend, const Expr& divisor) {
  if (divisor.constant() && divisor.offset() <= small_divisor) {
    return block_.let("int", fmt::format("int(uint({}) / {}u)", dividend, divisor.offset()));
  }
  const std::string magic =
      resources_.non_literal(Expr::host({"magic", division_magic, {}}, {divisor}));
  const std::string shift =
      resources_.non_literal(Expr::host({"shift", division_shift, {}}, {divisor}));
  return block_.let("int", fmt::format("divide({}, {}, {})", dividend, magic, shift));
}

std::string Emitter::atom(const Atom& atom, const Expr& mask) {
  auto arg = [&](size_t i) { return integer(atom.args[i], mask); };
  switch (atom.kind) {
    case Atom::Kind::index:
      return function_.indices.at(atom.id - 1);
    case Atom::Kind::data: {
      const std::string datum = value(*atom.value, mask);
      return block_.let("int", fmt::format("max(min(to_index({}).x, {} - 1), 0)", datum, arg(0)));
    }
    case Atom::Kind::div:
      return quotient(arg(0), atom.args[1]);
    case Atom::Kind::mod: {
      const std::string dividend = arg(0);
      const std::string whole = quotient(dividend, atom.args[1]);
      return block_.let("int", fmt::format("{} - {} * {}", dividend, whole, arg(1)));
    }
    case Atom::Kind::min:
    case Atom::Kind::max: {
      const std::string first = arg(0);
      const char* name = atom.kind == Atom::Kind::min ? "min" : "max";
      return block_.let("int", fmt::format("{}({}, {})", name, first, arg(1)));
    }
    case Atom::Kind::non_negative:
      return block_.let("int", fmt::format("int({})", condition(to_expr(atom), mask)));
    default:
      fail<Error>("{}: a host function takes an index", function_.place);
  }
}

std::string Emitter::integer(const Expr& expr, const Expr& mask) {
  if (expr.on_host()) return resources_.parameter(expr);
  const std::string key = fmt::format("#{} {}", expr.hash(), has_data(expr) ? mask.hash() : 0);
  if (const std::string* known = block_.recall(key)) return *known;
  // The offset is added last, so that components share all the rest.
  if (expr.offset() != 0) {
    const std::string rest = integer(expr - expr.offset(), mask);
    const std::string offset = resources_.parameter(expr.offset());
    return block_.remember(key, block_.let("int", rest + " + " + offset));
  }
  std::string sum;
  for (const Group& group : groups_of(expr)) {
    std::string product = group.coefficient == 1 ? "" : resources_.parameter(group.coefficient);
    for (const auto& factor : group.factors) {
      product += (product.empty() ? "" : " * ") + atom(*factor, mask);
    }
    sum += (sum.empty() ? "" : " + ") + product;
  }
  return block_.remember(key, block_.let("int", sum));
}

std::string Emitter::condition(const Expr& expr, const Expr& mask) {
  if (expr.constant()) return expr == 0 ? "false" : "true";
  const Monomial& first = expr.monomials().front();
  if (expr.on_host() || expr != to_expr(Monomial{1, first.factors})) {
    return block_.let("bool", integer(expr, mask) + " != 0");
  }
  std::string all;
  for (const auto& factor : first.factors) {
    const bool compares = factor->kind == Atom::Kind::non_negative && !factor->on_host();
    const std::string test = compares ? integer(factor->args[0], mask) + " >= 0"
                                      : integer(to_expr(*factor), mask) + " != 0";
    all += (all.empty() ? "" : " && ") + block_.let("bool", test);
  }
  return block_.let("bool", all);
}

std::string Emitter::conditions(const Expr& expr, const Expr& mask) {
  const Components components = components_of(expr);
  const Components masks = components_of(mask);
  std::array<std::string, 4> tests;
  for (size_t component = 0; component < 4; ++component)
    tests.at(component) = condition(components.at(component), masks.at(component));
  return block_.let("bvec4", fmt::format("bvec4({})", fmt::join(tests, ", ")));
}

std::string Emitter::index_value(const Term& term, const Expr& mask) {
  const Expr& expr = term.exprs()[0];
  if (term.op() == Op::host_real) {
    const Expr bits = Expr::host({"single_bits", single_bits, {}}, {expr});
    return fmt::format("vec4(intBitsToFloat({}))", resources_.parameter(bits));
  }
  if (term.type() == DType::boolean) return conditions(expr, mask);
  if (term.type() == DType::int64 && expr.on_host()) {
    const std::string low = resources_.parameter(expr);
    const std::string high = resources_.parameter(Expr::host({"high_word", high_word, {}}, {expr}));
    return fmt::format("long4(uvec4({}), ivec4({}))", low, high);
  }
  const Components components = components_of(expr);
  const Components masks = components_of(mask);
  std::array<std::string, 4> parts;
  for (size_t component = 0; component < 4; ++component)
    parts.at(component) = integer(components.at(component), masks.at(component));
  const std::string ints = fmt::format("ivec4({})", fmt::join(parts, ", "));
  return term.type() == DType::int64 ? fmt::format("to_int64({})", ints) : ints;
}

}  // namespace pumice::shader
