// Variables, conditions, evaluation and printing.
#include "ir/symbolic/expr.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/fail.hpp"
#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

using Kind = Atom::Kind;

Range range_below(const Expr& extent) { return {0, std::max<int64_t>(extent.range().max, 1) - 1}; }

Expr non_negative(const Expr& value) {
  if (never_negative(value)) return 1;
  if (value.range().max < 0 || never_negative(-1 - value)) return 0;
  // Dividing through makes the four components of `4 * i + component < 64` one condition.
  const int64_t divisor = coefficient_gcd(value);
  return make_atom(Kind::non_negative, {value / divisor}, {0, 1});
}

bool never_above(const Expr& a, const Expr& b) { return proven(less_equal(a, b)); }

Expr extreme(Kind kind, const Expr& a, const Expr& b) {
  const bool smaller = kind == Kind::min;
  if (never_above(a, b)) return smaller ? a : b;
  if (never_above(b, a)) return smaller ? b : a;
  auto pick = [&](int64_t x, int64_t y) { return smaller ? std::min(x, y) : std::max(x, y); };
  const Range range{pick(a.range().min, b.range().min), pick(a.range().max, b.range().max)};
  return make_atom(kind, compare(a, b) < 0 ? std::vector{a, b} : std::vector{b, a}, range);
}

int64_t evaluate(const Atom& atom, std::span<const int64_t> symbols,
                 std::span<const int64_t> indices) {
  auto arg = [&](size_t i) { return atom.args[i].evaluate(symbols, indices); };
  switch (atom.kind) {
    case Kind::symbol:
      return symbols[atom.id];
    case Kind::index:
      return indices[atom.id];
    case Kind::div:
      return floor_div(arg(0), arg(1));
    case Kind::mod: {
      const int64_t divisor = arg(1);
      const int64_t remainder = divisor > 0 ? arg(0) % divisor : 0;
      return remainder < 0 ? remainder + divisor : remainder;
    }
    case Kind::min:
      return std::min(arg(0), arg(1));
    case Kind::max:
      return std::max(arg(0), arg(1));
    case Kind::non_negative:
      return int64_t{arg(0) >= 0};
    case Kind::host: {
      std::vector<int64_t> values(atom.args.size());
      for (size_t i = 0; i < values.size(); ++i) values[i] = arg(i);
      return atom.function.evaluate(values);
    }
    case Kind::data:
      break;
  }
  fail<UnsupportedError>("a size or position depends on a value that is computed on the GPU");
}

std::string describe(const Atom& atom) {
  auto arg = [&](size_t i) { return atom.args[i].to_string(); };
  auto operand = [&](size_t i) {
    return atom.args[i].constant() || as_atom(atom.args[i]) ? arg(i) : "(" + arg(i) + ")";
  };
  switch (atom.kind) {
    case Kind::symbol:
      return atom.name;
    case Kind::index:
      return fmt::format("i{}", atom.id);
    case Kind::data:
      return "data";
    case Kind::div:
      return fmt::format("({} // {})", operand(0), operand(1));
    case Kind::mod:
      return fmt::format("({} % {})", operand(0), operand(1));
    case Kind::non_negative:
      return fmt::format("({} >= 0)", arg(0));
    default: {
      std::string text = atom.kind == Kind::host  ? atom.name
                         : atom.kind == Kind::min ? "min"
                                                  : "max";
      for (size_t i = 0; i < atom.args.size(); ++i) text += (i == 0 ? "(" : ", ") + arg(i);
      return text + ")";
    }
  }
}

class LeafReplacer {
 public:
  explicit LeafReplacer(const std::function<Expr(const Atom&)>& replace) : replace_(replace) {}

  Expr operator()(const Expr& expr) {
    std::vector<Monomial> monomials;
    for (const Monomial& monomial : expr.monomials()) {
      Expr product = monomial.coefficient;
      for (const auto& atom : monomial.factors) product = product * replaced(*atom);
      monomials.insert(monomials.end(), product.monomials().begin(), product.monomials().end());
      monomials.push_back({product.offset(), {}});
    }
    return Expr::from_monomials(expr.offset(), std::move(monomials));
  }

 private:
  Expr replaced(const Atom& atom) {
    if (const auto known = done_.find(atom.hash); known != done_.end()) return known->second;
    return done_.emplace(atom.hash, rebuild(atom)).first->second;
  }

  Expr rebuild(const Atom& atom) {
    if (atom.kind == Kind::symbol || atom.kind == Kind::index || atom.kind == Kind::data) {
      return replace_(atom);
    }
    std::vector<Expr> args;
    args.reserve(atom.args.size());
    for (const Expr& arg : atom.args) args.push_back((*this)(arg));
    if (args == atom.args) return to_expr(atom);
    switch (atom.kind) {
      case Kind::div:
        return args[0] / args[1];
      case Kind::mod:
        return args[0] % args[1];
      case Kind::non_negative:
        return non_negative(join_remainders(args[0]));
      case Kind::host:
        return Expr::host(atom.function, std::move(args));
      default:
        return extreme(atom.kind, args[0], args[1]);
    }
  }

  const std::function<Expr(const Atom&)>& replace_;
  std::unordered_map<uint64_t, Expr> done_;
};

}  // namespace

Expr Expr::symbol(int id, std::string name, Range range) {
  Atom atom;
  atom.id = id;
  atom.name = std::move(name);
  atom.range = range;
  return make_atom(std::move(atom));
}

Expr Expr::index(int id, const Expr& extent) {
  if (id >= 64) fail<UnsupportedError>("an operator needs more than 64 nested loops");
  Atom atom;
  atom.kind = Kind::index;
  atom.id = id;
  atom.args = {extent};
  atom.range = range_below(extent);
  return make_atom(std::move(atom));
}

Expr Expr::data(const Term& value, const Expr& extent) {
  Atom atom;
  atom.kind = Kind::data;
  atom.value = value;
  atom.args = {extent};
  atom.range = range_below(extent);
  return make_atom(std::move(atom));
}

Expr Expr::host(const HostFunction& function, std::vector<Expr> arguments) {
  std::vector<int64_t> values;
  for (const Expr& argument : arguments) {
    if (argument.constant()) values.push_back(argument.offset());
  }
  if (values.size() == arguments.size()) return function.evaluate(values);
  Atom atom;
  atom.kind = Kind::host;
  atom.name = function.name;
  atom.function = function;
  atom.args = std::move(arguments);
  atom.range = function.range;
  return make_atom(std::move(atom));
}

int64_t Expr::evaluate(std::span<const int64_t> symbols, std::span<const int64_t> indices) const {
  // Wraps, since the side of a `choose` that is not taken may overflow.
  auto sum = static_cast<uint64_t>(offset_);
  for (const Monomial& monomial : monomials()) {
    auto product = static_cast<uint64_t>(monomial.coefficient);
    for (const auto& atom : monomial.factors) product *= pumice::evaluate(*atom, symbols, indices);
    sum += product;
  }
  return static_cast<int64_t>(sum);
}

std::string Expr::to_string() const {
  std::string text;
  auto append = [&](int64_t coefficient, const Factors& factors) {
    std::string product = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (product == "1" && !factors.empty()) product.clear();
    for (const auto& atom : factors) product += (product.empty() ? "" : "*") + describe(*atom);
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text = "-";
    text += product;
  };
  for (const Monomial& monomial : monomials()) append(monomial.coefficient, monomial.factors);
  if (offset_ != 0 || text.empty()) append(offset_, {});
  return text;
}

Expr min(const Expr& a, const Expr& b) { return extreme(Kind::min, a, b); }

Expr max(const Expr& a, const Expr& b) { return extreme(Kind::max, a, b); }

Expr clamp(const Expr& value, const Expr& low, const Expr& high) {
  return min(max(value, low), high);
}

Expr less(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return int64_t{a.offset() < b.offset()};
  if (a.range().max < b.range().min) return 1;
  if (a.range().min >= b.range().max) return 0;
  return non_negative(b - a - 1);
}

Expr less_equal(const Expr& a, const Expr& b) {
  if (a.range().max <= b.range().min) return 1;
  if (a.range().min > b.range().max) return 0;
  return non_negative(b - a);
}

Expr equal(const Expr& a, const Expr& b) { return both(less_equal(a, b), less_equal(b, a)); }

Expr within(const Expr& value, const Expr& extent) {
  return both(less_equal(0, value), less(value, extent));
}

Expr both(const Expr& a, const Expr& b) { return a * b; }

Expr either(const Expr& a, const Expr& b) { return less(0, a + b); }

Expr negate(const Expr& condition) { return 1 - condition; }

Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return condition * if_true + negate(condition) * if_false;
}

Expr replace_leaves(const Expr& expr, const std::function<Expr(const Atom&)>& replace) {
  return expr.constant() ? expr : LeafReplacer(replace)(expr);
}

}  // namespace pumice
