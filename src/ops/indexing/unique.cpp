// `unique` sorts, and then finds the runs of equal slices as `unique_consecutive` does.
#include "ops/indexing/compaction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {
namespace {

/// Each column takes a sort of its own. With more, all pairs of rows are compared.
constexpr int64_t most_sorted_columns = 16;

/// The slices of `x` along `dim`, as the rows of a matrix.
Value slices_as_rows(Call& c, const Value& x, int dim) {
  const Shape slice = erased(x.shape(), dim);
  return remap(c, x, {x.size(dim), numel(slice)},
               [&](const Index& i) { return inserted(unflatten(i[1], slice), dim, i[0]); });
}

Term elements_differ(const Term& a, const Term& b) {
  return apply(Op::bit_not, Terms{apply(Op::equal, Terms{a, b})});
}

/// For each row, how many rows come before it in a dictionary.
Value smaller_rows(Call& c, const Value& rows) {
  const Expr count = rows.size(0);
  const Expr width = rows.size(1);
  const Value first_difference = c.reduce(
      Op::minimum, {count, count}, DType::int32, {width}, [&](const Index& i, const Index& k) {
        return select(elements_differ(rows.at({i[0], k[0]}), rows.at({i[1], k[0]})),
                      Term::index(k[0]), Term::index(width - 1));
      });
  return c.reduce(Op::add, {count}, DType::int32, {count}, [&](const Index& i, const Index& k) {
    const Expr column = Expr::data(first_difference.at({i[0], k[0]}), width);
    return cast(apply(Op::less, Terms{rows.at({k[0], column}), rows.at({i[0], column})}),
                DType::int32);
  });
}

Value dictionary_order(Call& c, const Value& rows) {
  const std::optional<int64_t> width = rows.size(1).constant();
  if (!width || *width > most_sorted_columns) return sorting_order(c, smaller_rows(c, rows), 0);
  // Stable sorts by each column, from the last to the first.
  std::optional<Value> order;
  for (int64_t column = *width; column-- > 0;) {
    const Value keys = read(select_view(rows.shape(), 1, column), rows);
    const Value step = sorting_order(c, order ? reordered(c, keys, 0, *order) : keys, 0);
    order = order ? c.store(reordered(c, *order, 0, step)) : step;
  }
  return order ? *order : c.full({rows.size(0)}, DType::int32, 0);
}

/// Whether each row is the first, or differs from the one before it.
Value run_starts(Call& c, const Value& rows) {
  const Value differs = c.reduce(Op::maximum, {rows.size(0)}, DType::int32, {rows.size(1)},
                                 [&](const Index& i, const Index& k) {
                                   const Term change = elements_differ(rows.at({i[0], k[0]}),
                                                                       rows.at({i[0] - 1, k[0]}));
                                   return guard(less(0, i[0]), cast(change, DType::int32), 1);
                                 });
  return differs > 0;
}

/// The slices of `x` along `dim` at the int32 vector `places`.
Value slices_at(Call& c, const Value& x, int dim, const Value& places) {
  return remap(c, x, replaced(x.shape(), dim, places.size(0)), [&](const Index& i) {
    return replaced(i, dim, Expr::data(places.at({i[dim]}), x.size(dim)));
  });
}

Value run_lengths(Call& c, const Value& starts, const Expr& total) {
  const Value lengths = c.generate(starts.shape(), DType::int32, [&](const Index& i) {
    const Expr next = i[0] + 1;
    return guard(less(next, starts.size(0)), starts.at({next}), Term::index(total)) - starts.at(i);
  });
  return lengths.to(DType::int64);
}

/// The distinct slices, the place of each slice among those, and how often each occurs.
Values distinct_slices(Call& c, bool sorts) {
  c.ignore({"sorted"});
  const Value self = c.tensor("self");
  const bool is_flat = !c.has("dim");
  if (!is_flat) Call::require_rank(self, 1, self.rank());
  const int dim = is_flat ? 0 : c.dim("dim", self.rank());
  const Value x = c.store(is_flat ? reshape(self, {numel(self.shape())}) : self);
  const Value nothing = c.full({0}, DType::int64, 0);
  const bool with_inverse = c.flag("return_inverse", false) || !is_flat;
  const bool with_counts = c.flag("return_counts", false) || !is_flat;
  const Shape inverse_shape = is_flat ? self.shape() : Shape{x.size(dim)};
  if (numel(x.shape()) == 0) {
    return {x, with_inverse ? c.full(inverse_shape, DType::int64, 0) : nothing, nothing};
  }

  std::optional<Value> order;
  if (sorts) order = dictionary_order(c, slices_as_rows(c, x, dim));
  const Value sorted = order ? c.store(slices_at(c, x, dim, *order)) : x;
  const Compaction runs = Compaction::of(c, run_starts(c, slices_as_rows(c, sorted, dim)));
  const Value starts = runs.positions(c);
  Value inverse = runs.running_count - 1;
  if (order) inverse = reordered(c, inverse, 0, sorting_order(c, *order, 0));
  return {slices_at(c, sorted, dim, starts),
          with_inverse ? reshape(inverse.to(DType::int64), inverse_shape) : nothing,
          with_counts ? run_lengths(c, starts, x.size(dim)) : nothing};
}

}  // namespace

void add_unique(Table& table) {
  table.add("aten._unique aten._unique2 aten.unique_dim",
            [](Call& c) { return distinct_slices(c, true); });
  table.add("aten.unique_consecutive aten.unique_dim_consecutive",
            [](Call& c) { return distinct_slices(c, false); });
}

}  // namespace pumice::ops
