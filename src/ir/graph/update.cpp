#include "ir/graph/update.hpp"

#include <algorithm>
#include <bit>

#include "ir/graph/access.hpp"
#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

/// The range of indices [start, end) outside which a condition is false. `rest` is the part of the
/// condition that must still be tested inside it.
struct SubBox {
  Index start;
  Shape end;
  Expr rest = 1;
};

// Shrinks `part` by one factor of a condition, if that compares one index variable with a
// host-known value. Returns whether the factor then holds all over `part`, and so needs no test.
bool take_bound(const Atom& factor, const Shape& shape, const Shape& box, SubBox& part) {
  if (factor.kind != Atom::Kind::non_negative || !std::has_single_bit(factor.indices)) return false;
  const int dim = std::countr_zero(factor.indices);
  // Along the last dimension the box is rounded out to whole quads.
  const bool last = dim + 1 == std::ssize(shape);
  if ((last ? shape[dim] : dense_strides(shape)[dim]) % 4 != 0) return false;
  const Expr variable = Expr::index(dim, box[dim]);
  if (const Expr low = variable - factor.args[0]; low.on_host()) {
    part.start[dim] = max(part.start[dim], last ? low / 4 * 4 : low);
  } else if (const Expr end = variable + factor.args[0] + 1; end.on_host()) {
    part.end[dim] = min(part.end[dim], last ? round_up(end, 4) : end);
  } else {
    return false;
  }
  return !last;
}

SubBox shrink_box(const Expr& condition, const Shape& shape, const Shape& box) {
  SubBox part{Index(box.size()), box};
  const Factors factors = condition.monomials().front().factors;
  if (condition != to_expr(Monomial{1, factors})) return {part.start, box, condition};
  for (const auto& factor : factors) {
    if (!take_bound(*factor, shape, box, part)) part.rest = both(part.rest, to_expr(*factor));
  }
  return part;
}

bool is_own_element(const Term& term, NodeId old, const Index& element) {
  return term.op() == Op::load && term.node() == old && term.exprs() == element;
}

}  // namespace

bool keeps_elsewhere(const Term& term, NodeId old) {
  if (term.op() != Op::guard) return false;
  const Term& other = term.args()[1];
  return other.op() == Op::load && other.node() == old;
}

Update update_of(const Node& map, NodeId old) {
  Update update{map.shape, variables(map.shape), map.body, true};
  while (keeps_elsewhere(update.value, old) &&
         is_own_element(update.value.args()[1], old, update.element)) {
    const Term& value = update.value;
    const SubBox part = shrink_box(value.exprs()[0], map.shape, update.extents);
    Index moved;
    for (int dim = 0; dim < std::ssize(map.shape); ++dim) {
      update.extents[dim] = max(part.end[dim] - part.start[dim], 0);
      moved.push_back(part.start[dim] + Expr::index(dim, update.extents[dim]));
    }
    for (Expr& coordinate : update.element) coordinate = substitute(coordinate, moved);
    update.changes = Term::index(substitute(part.rest, moved), DType::boolean);
    update.value = substitute(guard(part.rest, value.args()[0], value.args()[1]), moved);
    if (part.rest != 1) break;
  }
  return update;
}

bool can_overwrite(const Node& map, NodeId old) {
  const Update update = update_of(map, old);
  return std::ranges::all_of(loads_of(update.value), [&](const Term& load) {
    return load.node() != old || load.exprs() == update.element;
  });
}

}  // namespace pumice
