#include <cmath>

#include "ops/lower/scope.hpp"
#include "ops/lower/table.hpp"

// Python's arithmetic on sizes, and assertions. All of it happens on the host.
namespace pumice::ops {
namespace {

bool is_real(const Number& x) { return x.kind == Number::Kind::real; }

Expr is_less(const Number& a, const Number& b) {
  return is_real(a) || is_real(b) ? less(a.as_real(), b.as_real()) : less(a.bits, b.bits);
}

Expr is_equal(const Number& a, const Number& b) {
  if (!is_real(a) && !is_real(b)) return equal(a.bits, b.bits);
  return negate(either(is_less(a, b), is_less(b, a)));
}

Expr truth(const Number& x) {
  return x.kind == Number::Kind::boolean ? x.bits : negate(is_equal(x, Number::integer(0)));
}

Number pick(const Expr& condition, const Number& a, const Number& b) {
  if (!is_real(a) && !is_real(b)) {
    return {a.kind == b.kind ? a.kind : Number::Kind::integer, choose(condition, a.bits, b.bits)};
  }
  // `choose` is arithmetic, which the bits of a double would overflow.
  static constexpr HostFunction select = {
      "select", [](std::span<const int64_t> v) { return v[0] != 0 ? v[1] : v[2]; }, {}};
  return Number::real({Expr::host(select, {condition, a.as_real().bits, b.as_real().bits})});
}

template <class Function>
Operator arithmetic(Function function) {
  return [function](Call& c) {
    const Number a = c.number("a");
    const Number b = c.number("b");
    if (is_real(a) || is_real(b)) return Number::real(function(a.as_real(), b.as_real()));
    return Number::integer(function(a.bits, b.bits));
  };
}

Operator comparison(Expr (*function)(const Number&, const Number&)) {
  return [function](Call& c) { return Number::boolean(function(c.number("a"), c.number("b"))); };
}

Operator rounding(Expr (*function)(const Real&)) {
  return [function](Call& c) {
    const Number a = c.number("a");
    return Number::integer(is_real(a) ? function(a.as_real()) : a.bits);
  };
}

Number quotient(Call& c) {
  const Number a = c.number("a");
  const Number b = c.number("b");
  // A guard only describes the example, so its arithmetic must not refuse an empty tensor.
  if (c.node().name != "guard") c.require(truth(b), "division by zero");
  if (is_real(a) || is_real(b)) return Number::real(Real::of(floor(a.as_real() / b.as_real())));
  if (proven(less_equal(0, b.bits))) return Number::integer(a.bits / b.bits);
  const Expr negative = -a.bits / max(-b.bits, 1);
  return Number::integer(choose(less(b.bits, 0), negative, a.bits / max(b.bits, 1)));
}

Number modulo(Call& c) {
  const Number whole = quotient(c);
  if (is_real(whole)) return Number::real(c.real("a") - whole.as_real() * c.real("b"));
  const Expr a = c.expr("a");
  const Expr b = c.expr("b");
  return Number::integer(proven(less_equal(0, b)) ? a % b : a - whole.bits * b);
}

Number raise(const Number& base, const Number& exponent) {
  const Real power = pow(base.as_real(), exponent.as_real());
  if (is_real(base) || is_real(exponent) || proven(less(exponent.bits, 0)))
    return Number::real(power);
  const auto count = exponent.bits.constant();
  if (!count || *count > 8) return Number::integer(round(power));
  Expr product = 1;
  for (int i = 0; i < *count; ++i) product = product * base.bits;
  return Number::integer(product);
}

Expr shift_factor(Call& c) { return raise(Number::integer(2), Number::integer(c.expr("b"))).bits; }

Operator extreme(bool largest) {
  return [largest](Call& c) {
    const Number a = c.number("a");
    const Number b = c.number("b");
    if (is_real(a) || is_real(b)) return pick(largest ? is_less(b, a) : is_less(a, b), a, b);
    return Number::integer(largest ? max(a.bits, b.bits) : min(a.bits, b.bits));
  };
}

Operator connective(Expr (*function)(const Expr&, const Expr&)) {
  return [function](Call& c) {
    const Number a = c.number("a");
    const Number b = c.number("b");
    if (a.kind != Number::Kind::boolean || b.kind != a.kind) {
      fail<UnsupportedError>("bitwise arithmetic on sizes is not supported");
    }
    return Number::boolean(function(a.bits, b.bits));
  };
}

void add_operators(Table& table) {
  table.add("sym.add", arithmetic(std::plus()));
  table.add("sym.sub", arithmetic(std::minus()));
  table.add("sym.mul", arithmetic(std::multiplies()));
  table.add("sym.truediv", [](Call& c) { return Number::real(c.real("a") / c.real("b")); });
  table.add("sym.floordiv", quotient);
  table.add("sym.mod", modulo);
  table.add("sym.pow", [](Call& c) { return raise(c.number("a"), c.number("b")); });
  table.add("sym.lshift", [](Call& c) { return Number::integer(c.expr("a") * shift_factor(c)); });
  table.add("sym.rshift", [](Call& c) { return Number::integer(c.expr("a") / shift_factor(c)); });
  table.add("sym.pos", [](Call& c) { return c.number("a"); });
  table.add("sym.neg", [](Call& c) {
    const Number a = c.number("a");
    return is_real(a) ? Number::real(a.as_real() * Real::of(-1.0)) : Number::integer(-a.bits);
  });
  table.add("sym.sym_sqrt sym.sqrt",
            [](Call& c) { return Number::real(pow(c.real("a"), Real::of(0.5))); });
  table.add("sym.sym_float", [](Call& c) { return Number::real(c.real("a")); });
  table.add("sym.sym_int sym.trunc", rounding(pumice::trunc));
  table.add("sym.floor", rounding(pumice::floor));
  table.add("sym.ceil", rounding(pumice::ceil));
  table.add("sym.round", rounding(pumice::round));
  table.add("sym.sym_max", extreme(true));
  table.add("sym.sym_min", extreme(false));

  table.add("sym.eq", comparison(is_equal));
  table.add("sym.ne", comparison([](auto& a, auto& b) { return negate(is_equal(a, b)); }));
  table.add("sym.lt", comparison(is_less));
  table.add("sym.gt", comparison([](auto& a, auto& b) { return is_less(b, a); }));
  table.add("sym.le", comparison([](auto& a, auto& b) { return negate(is_less(b, a)); }));
  table.add("sym.ge", comparison([](auto& a, auto& b) { return negate(is_less(a, b)); }));
  table.add("sym.and_", connective(both));
  table.add("sym.or_", connective(either));
  table.add("sym.sym_not", [](Call& c) { return Number::boolean(negate(truth(c.number("a")))); });
  table.add("sym.sym_ite",
            [](Call& c) { return pick(truth(c.number("a")), c.number("b"), c.number("c")); });
}

Results assert_scalar(Call& c) {
  std::string message = c.text("assert_msg", "an assertion failed");
  std::erase(message, '{');
  const Expr condition = truth(c.number("self"));
  if (c.scope().assumptions.contains(condition.hash()) && !c.has("origin_unknown")) return {};
  // No argument of PyTorch's: the reader sets it on some of an export's guards.
  if (!c.flag("origin_unknown", false)) {
    c.require(condition, message);
  } else if (!proven(condition)) {
    c.scope().graph.requirements.push_back({condition, message, {}, true});
  }
  return {};
}

Operator constrain_range(std::optional<Expr> lowest) {
  return [lowest](Call& c) {
    const Expr size = c.expr("size");
    const Expr low = c.expr("min", lowest.value_or(size));
    const Expr high = c.expr("max", size);
    c.require(less_equal(low, size), "{} is below its lower bound of {}", {size, low});
    c.require(less_equal(size, high), "{} is above its upper bound of {}", {size, high});
    return Results();
  };
}

/// What the export has checked already, or only the GPU could.
Results unchecked(Call& c) {
  c.ignore({"self", "assert_msg", "a", "size", "stride", "dtype", "info", "api_name", "is_matrix"});
  return {};
}

}  // namespace

void add_numbers(Table& table) {
  add_operators(table);
  table.add("aten.sym_size.int", [](Call& c) {
    const Value x = c.tensor("self");
    return Number::integer(x.size(c.dim("dim", x.rank())));
  });
  table.add("aten.sym_numel",
            [](Call& c) { return Number::integer(numel(c.tensor("self").shape())); });
  table.add("aten.sym_stride.int", [](Call& c) {
    const Value x = c.tensor("self");
    Call::require_rank(x, 1, x.rank());
    return Number::integer(c.strided("self").strides[c.dim("dim", x.rank())]);
  });
  table.add("aten.sym_storage_offset",
            [](Call& c) { return Number::integer(c.strided("self").offset); });
  table.add("aten.item aten._local_scalar_dense", [](Call& c) { return c.number("self"); });
  table.add("aten.is_nonzero", [](Call& c) { return Number::boolean(truth(c.number("self"))); });

  const auto role = Table::Role::assertion;
  table.add("aten._assert_scalar", assert_scalar, role);
  table.add("aten.sym_constrain_range", constrain_range(std::nullopt), role);
  table.add("aten.sym_constrain_range_for_size", constrain_range(0), role);
  table.add("aten._assert_async.default|msg aten._assert_tensor_metadata aten._linalg_check_errors",
            unchecked, role);
}

}  // namespace pumice::ops
