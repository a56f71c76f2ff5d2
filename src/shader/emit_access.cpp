// Loads and stores, each as wide as the indices of its components allow.
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/fail.hpp"
#include "ir/graph/access.hpp"
#include "shader/emitter.hpp"
#include "shader/half_range.hpp"

namespace pumice::shader {
namespace {

// The suffix of the GLSL `decode_` and `encode_` functions. A float tensor that is accessed as
// integers gives its raw bits, which keeps copies exact.
std::string_view codec_name(DType stored, DType type) {
  if (compute_type(stored) == type || is_integer(stored)) return name_of(stored);
  if (stored == DType::boolean) return "uint8";
  return size_of(stored) == 2 ? "int16" : size_of(stored) == 4 ? "int32" : "int64";
}

bool is_zero(const Term& term) {
  return term.op() == Op::constant && term == Term::constant(0, term.type());
}

// Whether the components are the elements of one aligned unit of `width`, in order.
bool fills_unit(const Expr& offset, int width) {
  const Expr first = substitute(offset, {0});
  for (int component = 1; component < width; ++component) {
    if (substitute(offset, {component}) != first + component) return false;
  }
  return first % width == 0;
}

bool is_same_in_octet(const Expr& condition) {
  const Expr first = substitute(condition, {0});
  for (int component = 1; component < 8; ++component) {
    if (substitute(condition, {component}) != first) return false;
  }
  return true;
}

// A guard's condition becomes part of the masks below it, which are evaluated even for components
// that are masked off. So any load inside the condition needs a guard of its own.
Expr with_guarded_data(const Expr& condition, const Expr& mask) {
  if (mask == 1 || !has_data(condition)) return condition;
  return replace_leaves(condition, [&](const Atom& leaf) {
    return leaf.value ? Expr::data(guard(mask, *leaf.value, 0), leaf.args[0]) : to_expr(leaf);
  });
}

}  // namespace

// Gives zero bits where masked. Nothing waits for the value inside the branch, so drivers turn it
// into a predicated load.
std::string Emitter::fetch(TensorId tensor, Unit unit, const Expr& position, const Expr& mask) {
  const DType dtype = resources_.tensor(tensor).layout.dtype;
  const std::string type = unit_type(unit, dtype);
  const std::string zero = type == "Raw8" ? "Raw8(uvec4(0), uvec4(0))" : type + "(0)";
  if (mask == 0) return zero;
  const std::string read = resources_.reader(tensor, unit, position.range());
  const std::string call = fmt::format("{}({})", read, integer(position, mask));
  if (mask == 1) return block_.let(type, call);
  const std::string test = condition(mask);
  return block_.let(type, fmt::format("{} ? {} : {}", test, call, zero));
}

std::string Emitter::element(TensorId tensor, const Expr& offset, const Expr& mask) {
  const Layout& layout = resources_.tensor(tensor).layout;
  const auto size = static_cast<int64_t>(size_of(layout.dtype));
  const bool whole_quad = layout.storage == Storage::texture || size != 4;
  if (!whole_quad) return fetch(tensor, Unit::word, offset, mask);
  // A quad of bytes is one word, and a word of two halves is the least that can be read.
  const bool by_word = layout.storage == Storage::buffer && size == 2;
  const int64_t per_unit = by_word ? 2 : 4;
  const std::string bits =
      fetch(tensor, by_word ? Unit::word : Unit::quad, offset / per_unit, mask);
  return fmt::format("pick{}({}, {})", size, bits, integer(offset % per_unit, mask));
}

std::string Emitter::load(const Term& term, const Expr& mask) {
  const TensorId tensor = term.node();
  const DType stored = resources_.tensor(tensor).layout.dtype;
  const Expr offset = resources_.tensor(tensor).offset(term.exprs());
  const Components offsets = components_of(offset);
  const Components masks = components_of(mask);
  const bool one_mask = same_in_all_components(mask);
  // An access that components share is safe as soon as any of them may make it.
  auto shared_mask = [&](size_t component, int64_t unit) {
    Expr any = masks.at(component);
    if (one_mask) return any;
    for (size_t other = 0; other < 4; ++other) {
      if (other != component && offsets.at(other) / unit == offsets.at(component) / unit) {
        any = any + masks.at(other);
      }
    }
    return less(0, any);
  };

  std::string bits;
  if (fills_unit(offset, 4)) {
    bits = fetch(tensor, Unit::quad, offsets[0] / 4, shared_mask(0, 4));
  } else {
    std::array<std::string, 4> parts;
    for (size_t component = 0; component < 4; ++component) {
      const Expr& at = offsets.at(component);
      const auto place = (at % 4).constant();
      auto neighbour = [&](const Expr& other) { return other != at && other / 4 == at / 4; };
      parts.at(component) =
          place && std::ranges::any_of(offsets, neighbour)
              ? fmt::format("pick{}({}, {})", size_of(stored),
                            fetch(tensor, Unit::quad, at / 4, shared_mask(component, 4)), *place)
              : element(tensor, at, shared_mask(component, 1));
    }
    bits = fmt::format("gather{}({})", size_of(stored), fmt::join(parts, ", "));
  }
  return fmt::format("decode_{}({})", codec_name(stored, term.type()), bits);
}

std::string Emitter::overflow_checked(Report::Kind overflow, const Term& term, const Expr& mask) {
  std::string result = value(term, mask);
  // Quantised weights are unpacked in a matmul's inner loop, and the passes have seen their scales.
  const bool checked_at_load =
      overflow == Report::Kind::operand_overflow && contains(term, Op::field);
  if (!checked_at_load && may_overflow_half(term, resources_.environment().tensors)) {
    block_.statement(resources_.watch(overflow, result));
  }
  return result;
}

std::string Emitter::halves(const Term& term, const Expr& mask) {
  if (term.op() == Op::load) {
    const Layout& layout = resources_.tensor(term.node()).layout;
    const Expr offset = resources_.tensor(term.node()).offset(term.exprs());
    if (layout.dtype == DType::float16 && fills_unit(offset, 8)) {
      const Expr octet = substitute(offset, {0}) / 8;
      if (layout.storage == Storage::buffer) return fetch(term.node(), Unit::octet, octet, mask);
      const std::string low = fetch(term.node(), Unit::quad, 2 * octet, mask);
      return fmt::format("uvec4({}, {})", low, fetch(term.node(), Unit::quad, 2 * octet + 1, mask));
    }
  }
  if (term.op() == Op::guard && is_same_in_octet(term.exprs()[0])) {
    const Expr test = with_guarded_data(substitute(term.exprs()[0], {0}), mask);
    if (is_zero(term.args()[1])) return halves(term.args()[0], both(mask, test));
    if (only_moves(term)) {
      return branch("uvec4", test,
                    [&](bool taken) { return halves(term.args()[taken ? 0 : 1], mask); });
    }
  }
  const Term masked = guard(mask, term, Term::constant(0, term.type()));
  const Expr component = Expr::index(0, 4);
  const std::string low =
      overflow_checked(Report::Kind::operand_overflow, substitute(masked, {component}));
  const std::string high =
      overflow_checked(Report::Kind::operand_overflow, substitute(masked, {component + 4}));
  return fmt::format("uvec4(encode_float16({}), encode_float16({}))", low, high);
}

void Emitter::store(TensorId tensor, const Expr& offset, const Term& term, const Expr& active) {
  const Layout& layout = resources_.tensor(tensor).layout;
  const Components offsets = components_of(offset);
  const Components masks = components_of(active);
  auto encoded = [&](const Expr& mask) {
    const bool narrows = layout.narrowed && layout.dtype == DType::float16;
    // The store rounds by itself.
    const bool rounds = layout.dtype == DType::float16 && term.op() == Op::cast &&
                        term.target() == DType::float16 && term.args()[0].type() == DType::float32;
    const std::string result = rounds ? value(term.args()[0], mask)
                               : narrows
                                   ? overflow_checked(Report::Kind::result_overflow, term, mask)
                                   : value(term, mask);
    return fmt::format("encode_{}({})", codec_name(layout.dtype, term.type()), result);
  };
  if (fills_unit(offset, 4)) {
    block_.open(fmt::format("if ({})", condition(masks[0])));
    const std::string bits = encoded(same_in_all_components(active) ? 1 : active);
    const std::string at = integer(offsets[0] / 4, 1);
    block_.statement(fmt::format(
        "{}({}, {});", resources_.writer(tensor, Unit::quad, (offsets[0] / 4).range()), at, bits));
    block_.close();
    return;
  }
  if (layout.storage != Storage::buffer || size_of(layout.dtype) != 4) {
    fail<Error>("{}: the components of {} do not fill a quad", function_.place, offset.to_string());
  }
  const std::string bits = block_.let("uvec4", encoded(active));
  const std::string write = resources_.writer(tensor, Unit::word, offset.range());
  for (size_t component = 0; component < 4; ++component) {
    const std::string test = condition(masks.at(component));
    const std::string at = integer(offsets.at(component), masks.at(component));
    block_.statement(fmt::format("if ({}) {}({}, {}[{}]);", test, write, at, bits, component));
  }
}

std::string Emitter::guarded(const Term& term, const Expr& mask) {
  const Expr test = with_guarded_data(term.exprs()[0], mask);
  const Term& chosen = term.args()[0];
  const Term& other = term.args()[1];
  if (!same_in_all_components(test)) {
    const std::string tests = conditions(test);
    const std::string first = value(chosen, both(mask, test));
    return fmt::format("choose({}, {}, {})", tests, first, value(other, both(mask, less(test, 1))));
  }
  const Expr first_component = substitute(test, {0});
  if (first_component.constant()) return value(first_component == 0 ? other : chosen, mask);
  if (other.op() == Op::constant) {
    const std::string inside = value(chosen, both(mask, first_component));
    if (chosen.op() == Op::load && is_zero(other)) return inside;
    const std::string tests = conditions(first_component);
    return fmt::format("choose({}, {}, {})", tests, inside, value(other));
  }
  return branch(value_type(term.type()), first_component,
                [&](bool taken) { return value(taken ? chosen : other, mask); });
}

// So that a concatenation reads only the one input that it needs.
std::string Emitter::branch(const std::string& type, const Expr& test,
                            const std::function<std::string(bool)>& side) {
  const std::string holds = condition(test);
  std::string result = block_.variable(type, "");
  for (const bool taken : {true, false}) {
    block_.open(taken ? fmt::format("if ({})", holds) : "else");
    block_.statement(fmt::format("{} = {};", result, side(taken)));
    block_.close();
  }
  return result;
}

}  // namespace pumice::shader
