#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// The argument "self" in the type that sums have: "dtype", or int64 for all integers.
Value summand(Call& c) {
  const Value x = c.tensor("self");
  return x.to(c.dtype("dtype", is_float(x.dtype()) ? x.dtype() : DType::int64));
}

Operator sum_or_product(Op op) {
  return [op](Call& c) {
    const Value x = summand(c);
    return reduce_over(c, op, x, Axes::of(c, x), x.dtype());
  };
}

Value extreme(Call& c, Op op, const Value& x, const Axes& axes) {
  c.require(less(0, axes.count(x)), "an empty dimension has no extreme");
  return reduce_over(c, op, x, axes, x.dtype());
}

Operator extreme_value(Op op) {
  return [op](Call& c) {
    const Value x = c.tensor("self");
    return extreme(c, op, x, Axes::of(c, x));
  };
}

Operator extreme_index(Op op, bool with_value) {
  return [op, with_value](Call& c) {
    const Value x = c.tensor("self");
    const Axes axes = Axes::of(c, x);
    c.require(less(0, axes.count(x)), "an empty dimension has no extreme");
    const Value index = arg_extreme(c, op, x, axes);
    return with_value ? Values{extreme(c, op, x, axes), index} : Values{index};
  };
}

/// `any` is a maximum and `all` a minimum. Unlike elsewhere, an empty list reduces nothing.
Operator any_or_all(Op op) {
  return [op](Call& c) {
    const Value x = c.tensor("self");
    Axes axes = Axes::of(c, x);
    if (c.has("dim")) axes.dims = c.dims("dim", x.rank());
    const DType dtype = x.dtype() == DType::uint8 ? DType::uint8 : DType::boolean;
    return reduce_over(c, op, x.to(DType::boolean), axes, dtype,
                       [](const Value& v) { return v > 0; });
  };
}

Operator variance_or_std(bool is_std, bool with_mean) {
  return [is_std, with_mean](Call& c) {
    const Value x = c.tensor("self");
    const Axes axes = Axes::of(c, x);
    const Value v =
        variance(c, x, axes, c.constant("correction", c.flag("unbiased", true) ? 1 : 0));
    const Value result = (is_std ? sqrt(v) : v).as(x.dtype());
    return with_mean ? Values{result, mean(c, x, axes)} : Values{result};
  };
}

Value logsumexp(Call& c) {
  const Value x = floating(c.tensor("self"));
  const Axes axes = Axes::of(c, x);
  const Value shift = reduce_over(c, Op::maximum, x, {axes.dims, true}, DType::float32,
                                  [](const Value& top) { return where(is_inf(top), 0, top); });
  const Value total = sum(c, exp(x.as(DType::float32) - shift), axes);
  return (log(total) + reshape(shift, total.shape())).as(x.dtype());
}

Value nanmean(Call& c) {
  const Value x = summand(c);
  const Axes axes = Axes::of(c, x);
  return sum(c, where(is_nan(x), 0, x), axes) / sum(c, (~is_nan(x)).to(DType::int32), axes);
}

Operator norm(Call::Name order) {
  return [order](Call& c) {
    const Value x = summand(c);
    return vector_norm(c, x, c.constant(order, 2), Axes::of(c, x));
  };
}

/// With nothing to sum, it returns its argument itself, in whatever dtype.
Results sum_to_size(Call& c) {
  const Value x = summand(c);
  const Shape shape = c.exprs("size");
  const int lead = x.rank() - static_cast<int>(shape.size());
  Axes axes;
  for (int d = 0; d < x.rank(); ++d) {
    if (d < lead || (shape[d - lead] == 1 && x.size(d) != 1)) axes.dims.push_back(d);
  }
  if (axes.dims.empty() && shape == x.shape()) return identity_view(shape);
  return reshape(sum(c, x, axes), shape);
}

Value trace(Call& c) {
  const Value x = summand(c);
  Call::require_rank(x, 2, 2);
  return c.reduce(Op::add, {}, x.dtype(), {min(x.size(0), x.size(1))},
                  [&](const Index&, const Index& k) { return x.at({k[0], k[0]}); });
}

Value isin(Call& c) {
  c.ignore({"assume_unique"});
  const Value x = c.tensor(c.has("element") ? "element" : "elements");
  const Value set = c.tensor(c.has("test_element") ? "test_element" : "test_elements");
  const DType dtype = result_type({x, set});
  const Value hits = read(unsqueeze_view(x.shape(), x.rank()), x.as(dtype)) ==
                     reshape(set.as(dtype), {numel(set.shape())});
  const bool invert = c.flag("invert", false);
  return reduce_over(c, Op::maximum, hits, {{x.rank()}}, DType::boolean,
                     [&](const Value& found) { return invert ? found <= 0 : found > 0; });
}

void add_extremes(Table& table) {
  table.add("aten.amax aten.max", extreme_value(Op::maximum));
  table.add("aten.amin aten.min", extreme_value(Op::minimum));
  table.add("aten.max.dim", extreme_index(Op::maximum, true));
  table.add("aten.min.dim", extreme_index(Op::minimum, true));
  table.add("aten.argmax", extreme_index(Op::maximum, false));
  table.add("aten.argmin", extreme_index(Op::minimum, false));
  table.add("aten.aminmax", [](Call& c) {
    const Value x = c.tensor("self");
    const Axes axes = Axes::of(c, x);
    return Values{extreme(c, Op::minimum, x, axes), extreme(c, Op::maximum, x, axes)};
  });
  table.add("aten.any.default|dim|dims aten._is_any_true", any_or_all(Op::maximum));
  table.add("aten.all.default|dim|dims aten._is_all_true", any_or_all(Op::minimum));
}

}  // namespace

void add_reduction(Table& table) {
  add_extremes(table);
  table.add("aten.sum.default|dim_IntList", sum_or_product(Op::add));
  table.add("aten.prod.default|dim_int", sum_or_product(Op::mul));
  table.add("aten.mean.default|dim", [](Call& c) {
    const Value x = summand(c);
    return mean(c, x, Axes::of(c, x));
  });
  table.add("aten.nansum", [](Call& c) {
    const Value x = c.tensor("self");
    return sum(c, where(is_nan(x), 0, summand(c)).as(summand(c).dtype()), Axes::of(c, x));
  });
  table.add("aten.nanmean", nanmean);
  table.add("aten.count_nonzero.default|dim_IntList", [](Call& c) {
    const Value x = c.tensor("self");
    return reduce_over(c, Op::add, x.to(DType::boolean), Axes::of(c, x), DType::int64);
  });
  table.add_view("aten.sum_to_size", sum_to_size);
  table.add("aten.trace", trace);
  table.add("aten.logsumexp aten.special_logsumexp", logsumexp);
  table.add("aten.var.default|dim|correction", variance_or_std(false, false));
  table.add("aten.std.default|dim|correction", variance_or_std(true, false));
  table.add("aten.var_mean.default|dim|correction", variance_or_std(false, true));
  table.add("aten.std_mean.default|dim|correction", variance_or_std(true, true));
  table.add("aten.linalg_vector_norm", norm("ord"));
  table.add(
      "aten.norm.Scalar|ScalarOpt_dim|ScalarOpt_dtype|ScalarOpt_dim_dtype aten.frobenius_norm.dim",
      norm("p"));
  table.add("aten.isin.Tensor_Tensor|Tensor_Scalar|Scalar_Tensor", isin);
}

}  // namespace pumice::ops
