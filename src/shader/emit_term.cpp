// Elementwise arithmetic, as calls into the GLSL library.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/fail.hpp"
#include "ir/graph/access.hpp"
#include "shader/emitter.hpp"

namespace pumice::shader {
namespace {

// A `Term::result` with a lower slot is a whole argument of the function. Slot 16 + 4 * a + c is
// component c of argument a.
constexpr int first_component_slot = 16;
// Guards nested this deep come from a long concatenation, which is cut into several kernels. Float
// constants there become parameters, so that those kernels share one shader.
constexpr int many_guards = 4;

std::string argument_value(const Declaration& function, const Term& term) {
  const int part = term.slot() - first_component_slot;
  const std::string& declared = function.values.at(part < 0 ? term.slot() : part / 4);
  std::string name = declared.substr(declared.rfind(' ') + 1);
  if (part < 0) return name;
  const std::string components(4, "xyzw"[part % 4]);
  if (term.type() == DType::int64)
    return fmt::format("long4({0}.low.{1}, {0}.high.{1})", name, components);
  return fmt::format("{}.{}", name, components);
}

std::string constant(const Term& term) {
  const auto bits = static_cast<uint64_t>(term.integer());
  switch (term.type()) {
    case DType::boolean:
      return bits != 0 ? "bvec4(true)" : "bvec4(false)";
    case DType::int32:
      return fmt::format("ivec4({:#x}u)", static_cast<uint32_t>(bits));
    case DType::int64:
      return fmt::format("long4(uvec4({:#x}u), ivec4({:#x}u))", bits & 0xffffffff, bits >> 32);
    default: {
      const auto single = static_cast<float>(term.real());
      if (std::isnormal(single)) return fmt::format("vec4({:.8e})", single);
      return fmt::format("vec4(uintBitsToFloat({:#x}u))", std::bit_cast<uint32_t>(single));
    }
  }
}

std::string converted(const std::string& value, const Term& term) {
  const std::string wide = fmt::format("to_{}({})", name_of(term.type()), value);
  if (term.target() == term.type()) return wide;
  return fmt::format("narrow_{}({})", name_of(term.target()), wide);
}

// Whether the operation gives one of its operands, but for the sign, and so has nothing to regroup.
bool only_picks(Op op) {
  return op == Op::select || op == Op::minimum || op == Op::maximum || op == Op::neg ||
         op == Op::abs || op == Op::bitcast;
}

// Whether a float comes from no arithmetic of the same formula.
bool has_no_arithmetic(const Term& term) {
  if (term.op() == Op::cast) return is_integer(term.args()[0].type());
  return only_moves(term) || term.op() == Op::result || term.op() == Op::field ||
         term.op() == Op::host_real;
}

// A scale and a shift of a sum, as of a batch norm, may be one fused multiply-add. That moves the
// result less than the order of the sum's own terms does.
bool may_contract(const Term& function, const Term& operand) {
  return function.op() == Op::add && operand.op() == Op::mul &&
         operand.args()[0].op() == Op::result && has_no_arithmetic(operand.args()[1]);
}

}  // namespace

Term with_separate_components(const Term& term) {
  bool gathers = false;
  visit(term, [&](const Term& part) { gathers |= std::ranges::any_of(part.exprs(), has_data); });
  if (!gathers) return term;
  return rewrite(term, [](const Term& part) {
    if (part.op() != Op::result) return part;
    auto component = [&](int which) {
      return Term::result(part.type(), first_component_slot + 4 * part.slot() + which);
    };
    Term chosen = component(3);
    for (int which = 2; which >= 0; --which) {
      chosen = guard(less_equal(Expr::index(0, 4), which), component(which), chosen);
    }
    return chosen;
  });
}

const char* value_type(DType type) {
  switch (compute_type(type)) {
    case DType::boolean:
      return "bvec4";
    case DType::int32:
      return "ivec4";
    case DType::int64:
      return "long4";
    default:
      return "vec4";
  }
}

std::string Emitter::checked(const Term& term, const Expr& mask) {
  std::string number = value(term.args()[0], mask);
  const std::string active = conditions(mask);
  const std::string low = integer(term.exprs()[0], mask);
  const std::string high = integer(term.exprs()[1], mask);
  block_.statement(fmt::format("if (any_outside(to_index({}), {}, {}, {})) {}", number, low, high,
                               active, resources_.raise({Report::Kind::bad_index, term.slot()})));
  return number;
}

// Drivers regroup float arithmetic as if it were exact: (x + c) - c becomes x, and x * float(x > 0)
// a choice between x and 0, which drops a NaN. `precise` does not stop all of them, and is slow on
// Metal. So an operand that was computed passes through integer bits that they cannot follow.
std::string Emitter::operand(const Term& function, const Term& term, const Expr& mask) {
  std::string result = value(term, mask);
  if (term.type() != DType::float32 || only_picks(function.op()) || has_no_arithmetic(term) ||
      may_contract(function, term))
    return result;
  return block_.let("vec4", fmt::format("opaque({}, {})", result, resources_.hidden_zero()));
}

std::string Emitter::compute(const Term& term, const Expr& mask) {
  switch (term.op()) {
    case Op::constant:
      if (guards_ < many_guards || term.type() != DType::float32) return constant(term);
      return fmt::format(
          "vec4(intBitsToFloat({}))",
          resources_.non_literal(std::bit_cast<int32_t>(static_cast<float>(term.real()))));
    case Op::index:
    case Op::host_real:
      return index_value(term, mask);
    case Op::load:
      return load(term, mask);
    case Op::result:
      return argument_value(function_, term);
    case Op::guard: {
      if (++guards_ == many_guards) resources_.spill_to_uniforms();
      std::string chosen = guarded(term, mask);
      --guards_;
      return chosen;
    }
    case Op::check:
      return checked(term, mask);
    case Op::cast:
      return converted(value(term.args()[0], mask), term);
    default:
      break;
  }
  std::string args;
  for (const Term& arg : term.args()) args += (args.empty() ? "" : ", ") + operand(term, arg, mask);
  if (term.op() == Op::select) return fmt::format("choose({})", args);
  if (term.op() == Op::bitcast) return fmt::format("reinterpret({})", args);
  return fmt::format("op_{}({})", name_of(term.op()), args);
}

std::string Emitter::value(const Term& term, const Expr& mask) {
  const std::string key = fmt::format("@{} {}", term.hash(), mask.hash());
  if (const std::string* known = block_.recall(key)) return *known;
  return block_.remember(key, block_.let(value_type(term.type()), compute(term, mask)));
}

}  // namespace pumice::shader
