// Running sums, products and extremes.
#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {
namespace {

Operator cumsum_or_cumprod(Op combine) {
  return [combine](Call& c) {
    const Value x = c.tensor("self");
    const DType dtype = c.dtype("dtype", is_float(x.dtype()) ? x.dtype() : DType::int64);
    return scan(c, combine, x.to(dtype), c.dim("dim", x.rank()));
  };
}

Operator running_extreme(Op combine) {
  return [combine](Call& c) {
    const Value x = c.tensor("self");
    const int dim = c.dim("dim", x.rank());
    const Value extremes = scan(c, combine, x, dim);
    const Value positions = c.generate(x.shape(), DType::int32, [&](const Index& index) {
      return Term::index(index.empty() ? 0 : index[dim]);
    });
    // PyTorch's index is the latest position whose element equalled the running extreme.
    const Value record_positions = where((x == extremes) | is_nan(x), positions, 0);
    return Values{extremes, scan(c, Op::maximum, record_positions, dim).to(DType::int64)};
  };
}

/// Each prefix subtracts its own maximum before exp. The whole row's could underflow the early
/// ones.
Value log_cumulative_sum(Call& c) {
  const Value x = floating(c.tensor("self"));
  const int dim = c.dim("dim", x.rank());
  if (x.rank() == 0) return x;
  const Value highest = scan(c, Op::maximum, x, dim);
  const Value centre = c.store(where(is_inf(highest), 0, highest));
  return c.reduce(
      Op::add, x.shape(), x.dtype(), {x.size(dim)},
      [&](const Index& i, const Index& k) {
        const Term shifted = x.at(replaced(i, dim, k[0])) - centre.at(i);
        return guard(less_equal(k[0], i[dim]), apply(Op::exp, Terms{shifted}), 0.0);
      },
      [&](const Term& sum, const Index& i) { return apply(Op::log, Terms{sum}) + centre.at(i); });
}

}  // namespace

Value scan(Call& c, Op combine, const Value& x, int dim) {
  if (numel(x.shape()) == 0 || x.rank() == 0 || x.size(dim) == 1) return x;
  const Term operand = x.dtype() == DType::boolean ? cast(x.term(), DType::int32) : x.term();
  const Term result = Term::result(operand.type());
  return c.add({.kind = Kind::scan,
                .shape = x.shape(),
                .dtype = x.dtype(),
                .operands = {{Role::element, operand}},
                .body = is_float(x.dtype()) ? result : cast(result, x.dtype()),
                .combine = combine,
                .axes = {dim}});
}

void add_cumulative(Table& table) {
  table.add("aten.cumsum", cumsum_or_cumprod(Op::add));
  table.add("aten.cumprod", cumsum_or_cumprod(Op::mul));
  table.add("aten.cummax", running_extreme(Op::maximum));
  table.add("aten.cummin", running_extreme(Op::minimum));
  table.add("aten.logcumsumexp", log_cumulative_sum);
}

}  // namespace pumice::ops
