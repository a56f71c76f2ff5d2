#include "ir/graph/access.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

double stride_along(const Term& load, int id, const Shape& strides,
                    const std::vector<Symbol>& symbols) {
  // Several steps, so that a repeated element counts as a short stride and not as none.
  constexpr int steps = 4;
  const std::array<int64_t, 64> origin{};
  std::array<int64_t, 64> one{};
  std::array<int64_t, 64> several{};
  one.at(id) = 1;
  several.at(id) = steps;
  double first = 0;
  double mean = 0;
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    const Expr& coordinate = load.exprs()[dim];
    if ((coordinate.indices() >> id & 1) == 0) continue;
    const auto stride = static_cast<double>(estimate(strides[dim], symbols));
    const int64_t start = estimate(coordinate, symbols, origin);
    first += stride * static_cast<double>(estimate(coordinate, symbols, one) - start);
    mean += stride * static_cast<double>(estimate(coordinate, symbols, several) - start) / steps;
    // Data decides this coordinate: neighbours tend to be near, but at least a row apart.
    if (has_data(coordinate)) mean += stride;
  }
  return std::fabs(first != 0 ? first : mean);
}

}  // namespace

std::vector<Term> loads_of(const Term& term) {
  std::vector<Term> loads;
  visit(term, [&](const Term& part) {
    if (part.op() == Op::load) loads.push_back(part);
  });
  return loads;
}

std::vector<std::shared_ptr<const Atom>> data_indices_of(const Term& term) {
  std::vector<std::shared_ptr<const Atom>> found;
  const auto note = [&](const Atom& leaf) {
    if (leaf.value) found.push_back(leaf.shared_from_this());
    return to_expr(leaf);
  };
  for (const Expr& expr : term.exprs()) {
    if (has_data(expr)) replace_leaves(expr, note);
  }
  return found;
}

const Term& without_rounding(const Term& term) {
  const bool rounds =
      term.op() == Op::cast && is_float(term.target()) && term.args()[0].type() == DType::float32;
  return rounds ? without_rounding(term.args()[0]) : term;
}

int64_t estimate(const Expr& expr, const std::vector<Symbol>& symbols,
                 std::span<const int64_t> indices) {
  if (expr.constant()) return expr.offset();
  std::vector<int64_t> values;
  values.reserve(symbols.size());
  for (const Symbol& symbol : symbols) values.push_back(symbol.typical);
  if (!has_data(expr)) return expr.evaluate(values, indices);
  auto drop_data = [](const Atom& leaf) { return leaf.value ? Expr(0) : to_expr(leaf); };
  return replace_leaves(expr, drop_data).evaluate(values, indices);
}

std::vector<double> strides_of(const Term& load, size_t count, const Shape& strides,
                               const std::vector<Symbol>& symbols) {
  std::vector<double> result(count);
  for (size_t id = 0; id < count; ++id) {
    result[id] = stride_along(load, static_cast<int>(id), strides, symbols);
  }
  return result;
}

bool slides_window(const Node& node) {
  const uint64_t inner = ~uint64_t{0} << node.shape.size();
  auto slides = [&](const Expr& at) {
    return (at.indices() & inner) != 0 && (at.indices() & ~inner) != 0;
  };
  return std::ranges::any_of(
      loads_of(node.operands[node.kind == Kind::matmul ? Role::lhs : Role::element]),
      [&](const Term& load) { return std::ranges::any_of(load.exprs(), slides); });
}

std::optional<int> visible_side(const Term& score) {
  const Term lowest = identity_of(Op::maximum, DType::float32);
  if (score.op() != Op::select) return std::nullopt;
  if (score.args()[1] == lowest) return 2;
  return score.args()[2] == lowest ? std::optional(1) : std::nullopt;
}

bool only_moves(const Term& term) {
  if (term.op() == Op::guard) return std::ranges::all_of(term.args(), only_moves);
  return term.op() == Op::load || term.op() == Op::constant;
}

}  // namespace pumice
