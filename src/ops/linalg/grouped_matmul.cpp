// torch._grouped_mm, the product of a mixture of experts. `offs` holds the end of each group along
// the dimension that is split.
#include "ops/linalg/matmul.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {
namespace {

/// For each of `count` places, its group, or the number of groups if it follows the last.
Value groups_of_places(Call& c, const Expr& count) {
  const Value ends = c.tensor("offs");
  Call::require_rank(ends, 1, 1);
  if (!is_integer(ends.dtype())) fail<FormatError>("the offsets must be integers");
  return partition_point(c, {count}, ends.size(0), [&](const Index& i, const Expr& group) {
    return apply(Op::less_equal, Terms{ends.at({group}), Term::index(i[0])});
  });
}

/// Each row of `rows` [M, K] times its group's matrix of `stack` [groups, K, N]. The kernels see
/// that rows share matrices. PyTorch leaves rows after the last group undefined; here they are 0.
Value rows_by_group(Call& c, const Value& rows, const Value& stack) {
  const Value groups = groups_of_places(c, rows.size(0));
  const Expr count = stack.size(0);
  const Expr offsets = c.tensor("offs").size(0);
  c.require(equal(offsets, count), "there are {} offsets for {} matrices", {offsets, count});
  const Shape shape{rows.size(0), stack.size(2)};
  if (count == 0) return c.full(shape, rows.dtype(), 0);
  return c.matmul(
      shape, rows.dtype(), {rows.size(1)},
      [&](const Index& i, const Index& k) { return rows.at({i[0], k[0]}); },
      [&](const Index& i, const Index& k) {
        return stack.at({Expr::data(groups.at({i[0]}), count), k[0], i[1]});
      },
      [&](const Term& sum, const Index& i) {
        return select(apply(Op::less, Terms{groups.at({i[0]}), Term::index(count)}), sum, 0.0);
      });
}

/// [M, K] times [K, N] with K split, which gives [groups, M, N].
Value sums_by_group(Call& c, const Value& a, const Value& b) {
  const Value groups = groups_of_places(c, a.size(1));
  const auto if_own = [&](const Term& element, const Expr& group, const Expr& k) {
    return select(apply(Op::equal, Terms{groups.at({k}), Term::index(group)}), element, 0.0);
  };
  return c.matmul(
      {c.tensor("offs").size(0), a.size(0), b.size(1)}, a.dtype(), {a.size(1)},
      [&](const Index& i, const Index& k) { return if_own(a.at({i[1], k[0]}), i[0], k[0]); },
      [&](const Index& i, const Index& k) { return if_own(b.at({k[0], i[2]}), i[0], k[0]); });
}

Value grouped_product(Call& c, const Value& a, const Value& b) {
  Call::require_rank(a, 2, 3);
  Call::require_rank(b, 2, 3);
  c.require(equal(a.size(-1), b.size(-2)), "the inner sizes {} and {} differ",
            {a.size(-1), b.size(-2)});
  if (a.rank() == 3 && b.rank() == 3) return matmul(c, a, b);
  if (b.rank() == 3) return rows_by_group(c, a, b);
  if (a.rank() == 3) return transposed(rows_by_group(c, transposed(b), transposed(a)));
  return sums_by_group(c, a, b);
}

}  // namespace

void add_grouped_matmul(Table& table) {
  table.add("aten._grouped_mm", [](Call& c) {
    const Value a = c.tensor("self");
    return grouped_product(c, a.as(c.dtype("out_dtype", a.dtype())), c.tensor("mat2"));
  });
  // What transformers exports in its place unless the weights are bfloat16.
  table.add("transformers.grouped_mm_fallback",
            [](Call& c) { return grouped_product(c, c.tensor("input"), c.tensor("weight")); });
}

}  // namespace pumice::ops
