#include "ir/symbolic/term.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/fail.hpp"
#include "ir/hash.hpp"
#include "ir/symbolic/polynomial.hpp"

namespace pumice {

struct Term::Data {
  Op op = Op::constant;
  DType type = DType::int32;
  DType target = DType::int32;
  /// A constant's value or its double's bits, a node, or a slot.
  int64_t number = 0;
  std::vector<Term> args;
  std::vector<Expr> exprs;
  uint64_t hash = 0;
  uint64_t indices = 0;
  Ops operations;
};

namespace {

Ops operations_in(const Expr& expr) {
  Ops operations;
  for (const Monomial& monomial : expr.monomials()) {
    for (const auto& atom : monomial.factors) {
      if (!atom->has_data) continue;
      if (atom->value) operations |= atom->value->operations();
      for (const Expr& arg : atom->args) operations |= operations_in(arg);
    }
  }
  return operations;
}

Term make(Term::Data data) {
  data.operations.set(static_cast<size_t>(data.op));
  data.hash = hash_combine(static_cast<uint64_t>(data.op), data.number);
  data.hash = hash_combine(data.hash, static_cast<uint64_t>(data.type));
  data.hash = hash_combine(data.hash, static_cast<uint64_t>(data.target));
  for (const Term& arg : data.args) {
    data.hash = hash_combine(data.hash, arg.hash());
    data.indices |= arg.indices();
    data.operations |= arg.operations();
  }
  for (const Expr& expr : data.exprs) {
    data.hash = hash_combine(data.hash, expr.hash());
    data.indices |= expr.indices();
    data.operations |= operations_in(expr);
  }
  return Term(std::make_shared<const Term::Data>(std::move(data)));
}

int promotion_rank(DType type) {
  return type == DType::boolean ? 0 : type == DType::int32 ? 1 : type == DType::int64 ? 2 : 3;
}

DType wider(DType a, DType b) { return promotion_rank(a) >= promotion_rank(b) ? a : b; }

// The narrowest type that the function exists for.
DType least_operand_type(Op op) {
  const Takes takes = traits_of(op).takes;
  if (takes == Takes::floats) return DType::float32;
  return takes == Takes::numbers || takes == Takes::integers ? DType::int32 : DType::boolean;
}

DType result_type_of(Op op, DType operands) {
  const Gives gives = traits_of(op).gives;
  return gives == Gives::boolean ? DType::boolean
         : gives == Gives::real  ? DType::float32
                                 : operands;
}

bool is_number(const Term& term, int value) {
  return term.op() == Op::constant && term.real() == value;
}

std::optional<Term> without_identity(Op op, const std::vector<Term>& args) {
  const bool scales = op == Op::mul || op == Op::div;
  if (!scales && op != Op::add && op != Op::sub) return std::nullopt;
  const int identity = scales ? 1 : 0;
  if (is_number(args[1], identity)) return args[0];
  if ((op == Op::add || op == Op::mul) && is_number(args[0], identity)) return args[1];
  return std::nullopt;
}

// Drivers simplify x * 0, x - x and 0 / x to zero, whatever x is, but PyTorch gives NaN for some x.
// So these are written as an explicit choice between zero and NaN.
std::optional<Term> zero_or_nan(Op op, const std::vector<Term>& args) {
  const bool is_arithmetic = op == Op::add || op == Op::sub || op == Op::mul || op == Op::div;
  if (!is_arithmetic || args[0].type() != DType::float32) return std::nullopt;
  const auto zero_if = [](const Term& low, const Term& high) {
    return select(apply(Op::less, {low, high}), 0.0, std::numeric_limits<double>::quiet_NaN());
  };
  if (op == Op::div && is_number(args[0], 0)) return zero_if(0.0, apply(Op::abs, {args[1]}));
  for (const int side : {0, 1}) {
    const Term& x = args[side];
    const Term& other = args[1 - side];
    const bool cancels = op == Op::add && other.op() == Op::neg && other.args()[0] == x;
    if (cancels || (op == Op::sub && other == x) || (op == Op::mul && is_number(other, 0))) {
      return zero_if(apply(Op::abs, {x}), std::numeric_limits<double>::infinity());
    }
  }
  return std::nullopt;
}

Term cast_constant(const Term& value, DType dtype) {
  const auto single = static_cast<float>(value.real());
  switch (dtype) {
    case DType::float16:
      return double{half_to_float(float_to_half(single))};
    case DType::bfloat16:
      return double{bfloat_to_float(float_to_bfloat(single))};
    case DType::boolean:
      return value.real() != 0;
    default:
      return is_float(dtype) ? Term(value.real()) : Term::constant(value.integer(), dtype);
  }
}

// Whether every value of the term is already one of `dtype`.
bool fits(const Term& value, DType dtype) {
  if (value.type() != compute_type(dtype)) return false;
  if (size_of(dtype) >= 4 || dtype == DType::boolean) return true;
  switch (value.op()) {
    case Op::constant:
      return cast_constant(value, dtype) == value;
    case Op::load:
    case Op::cast:
      return value.target() == dtype;
    case Op::guard:
    case Op::select:
      return fits(value.args().back(), dtype) && fits(value.args().end()[-2], dtype);
    default:
      return false;
  }
}

}  // namespace

Term::Term(double value)
    : Term(make({.type = DType::float32, .number = std::bit_cast<int64_t>(value)})) {}

Term::Term(int value) : Term(constant(value, DType::int32)) {}

Term::Term(int64_t value) : Term(constant(value, DType::int64)) {}

Term Term::constant(int64_t value, DType dtype) {
  if (is_float(dtype)) return static_cast<double>(value);
  const int spare_bits = 64 - 8 * static_cast<int>(size_of(dtype));
  const int64_t wrapped = dtype == DType::boolean ? int64_t{value != 0}
                          : dtype == DType::uint8 ? value & 255
                                                  : value << spare_bits >> spare_bits;
  return make({.type = compute_type(dtype), .number = wrapped});
}

Term Term::index(const Expr& value, DType dtype) {
  if (value.constant()) return constant(value.offset(), dtype);
  if (dtype != DType::int32 && dtype != DType::int64 && dtype != DType::boolean) {
    return cast(index(value, value.on_host() ? DType::int64 : DType::int32), dtype);
  }
  return make({.op = Op::index, .type = dtype, .exprs = {value}});
}

Term Term::host_real(const Real& value) {
  if (const auto known = value.constant()) return *known;
  return make({.op = Op::host_real, .type = DType::float32, .exprs = {value.bits}});
}

Term Term::load(NodeId node, DType dtype, Index index) {
  return make({Op::load, compute_type(dtype), dtype, node, {}, std::move(index)});
}

Term Term::result(DType dtype, int slot) {
  return make({.op = Op::result, .type = compute_type(dtype), .number = slot});
}

Op Term::op() const { return data_->op; }
DType Term::type() const { return data_->type; }
const std::vector<Term>& Term::args() const { return data_->args; }
const std::vector<Expr>& Term::exprs() const { return data_->exprs; }
NodeId Term::node() const { return static_cast<NodeId>(data_->number); }
int Term::slot() const { return static_cast<int>(data_->number); }
DType Term::target() const { return data_->target; }
uint64_t Term::indices() const { return data_->indices; }
const Ops& Term::operations() const { return data_->operations; }
uint64_t Term::hash() const { return data_->hash; }

int64_t Term::integer() const {
  if (type() != DType::float32) return data_->number;
  return std::fabs(real()) < 0x1p63 ? static_cast<int64_t>(real()) : Range().min;
}

double Term::real() const {
  return type() == DType::float32 ? std::bit_cast<double>(data_->number)
                                  : static_cast<double>(data_->number);
}

Term Term::with(std::vector<Term> args, std::vector<Expr> exprs) const {
  if (args == data_->args && exprs == data_->exprs) return *this;
  switch (op()) {
    case Op::index:
      return index(exprs[0], type());
    case Op::host_real:
      return host_real({exprs[0]});
    case Op::load:
      return load(node(), target(), std::move(exprs));
    case Op::guard:
      return guard(exprs[0], args[0], args[1]);
    case Op::select:
      return select(args[0], args[1], args[2]);
    case Op::cast:
      return cast(args[0], target());
    case Op::bitcast:
      return bitcast(args[0]);
    case Op::check:
      return check(args[0], exprs[0], exprs[1], slot());
    default:
      return apply(op(), std::move(args));
  }
}

Term apply(Op op, std::vector<Term> args) {
  DType type = least_operand_type(op);
  for (const Term& arg : args) type = wider(type, arg.type());
  if (type == DType::float32 && traits_of(op).refuses_floats()) {
    fail<UnsupportedError>("{} takes no floats", name_of(op));
  }
  for (Term& arg : args) arg = cast(arg, type);
  if (auto same = without_identity(op, args)) return *same;
  if (auto zero = zero_or_nan(op, args)) return *zero;
  return make({.op = op, .type = result_type_of(op, type), .args = std::move(args)});
}

Term guard(const Expr& condition, const Term& if_true, const Term& if_false) {
  const DType type = wider(if_true.type(), if_false.type());
  if (condition.constant()) return cast(condition == 0 ? if_false : if_true, type);
  const Term chosen = cast(if_true, type);
  const Term other = cast(if_false, type);
  // An inner condition that reads data may only do so where the outer one holds.
  if (chosen.op() == Op::guard && chosen.args()[1] == other && !has_data(chosen.exprs()[0])) {
    return guard(both(condition, chosen.exprs()[0]), chosen.args()[0], other);
  }
  return make({.op = Op::guard, .type = type, .args = {chosen, other}, .exprs = {condition}});
}

Term select(const Term& condition, const Term& if_true, const Term& if_false) {
  const DType type = wider(if_true.type(), if_false.type());
  if (condition.op() == Op::constant) return cast(condition.real() != 0 ? if_true : if_false, type);
  return make(
      {.op = Op::select,
       .type = type,
       .args = {cast(condition, DType::boolean), cast(if_true, type), cast(if_false, type)}});
}

Term cast(const Term& value, DType dtype) {
  if (value.op() == Op::constant) return cast_constant(value, dtype);
  if (fits(value, dtype)) return value;
  // Positions are int64 in PyTorch but 32 bits wide here, so spare them the round trip.
  if (value.op() == Op::index && value.type() == DType::int64 && !value.exprs()[0].on_host() &&
      dtype != DType::boolean) {
    return cast(Term::index(value.exprs()[0]), dtype);
  }
  const DType target = dtype == DType::float64 ? DType::float32 : dtype;
  return make({.op = Op::cast, .type = compute_type(dtype), .target = target, .args = {value}});
}

Term bitcast(const Term& value) {
  const DType type = value.type() == DType::float32 ? DType::int32 : DType::float32;
  return make({.op = Op::bitcast, .type = type, .args = {value}});
}

Term check(const Term& value, const Expr& low, const Expr& high, int fault) {
  const Term number = cast(value, wider(value.type(), DType::int32));
  return make({.op = Op::check,
               .type = number.type(),
               .number = fault,
               .args = {number},
               .exprs = {low, high}});
}

}  // namespace pumice
