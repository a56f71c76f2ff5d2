// Sorting, selection and search.
#include "ops/reduce/order.hpp"

#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// An integer that orders as the element does, with both zeros equal and NaN last.
Term sort_key(const Term& x) {
  if (x.type() != DType::float32) return x.type() == DType::boolean ? cast(x, DType::int32) : x;
  const Term size = apply(Op::bit_and, Terms{bitcast(x), INT32_MAX});
  const Term key = select(apply(Op::sign_bit, Terms{x}), -size, size);
  return select(apply(Op::is_nan, Terms{x}), INT32_MAX, key);
}

/// Values and their int64 positions, in the shape that the operator returns.
struct Picked {
  Value values;
  Value positions;

  /// `pick` makes positions along dimension `dim` of a tensor with at least one dimension.
  static Picked from(Call& c, const Value& self, int dim, bool keep,
                     const std::function<Value(const Value&)>& pick) {
    const Value x = self.rank() == 0 ? reshape(self, {1}) : self;
    const Value positions = pick(x);
    const Shape shape =
        keep && self.rank() > 0 ? positions.shape() : erased(positions.shape(), dim);
    return {reshape(reordered(c, x, dim, positions), shape),
            reshape(positions, shape).to(DType::int64)};
  }

  Values both() const { return {values, positions}; }
};

Picked sorted_part(Call& c, const Value& self, int dim, bool descending, bool keep,
                   const Expr& start, const std::optional<Expr>& count) {
  return Picked::from(c, self, dim, keep, [&](const Value& x) {
    const Expr length = count.value_or(x.size(dim));
    c.require(both(less_equal(0, start), within(length, x.size(dim) - start + 1)),
              "k is out of range for a dimension of size {}", {x.size(dim)});
    const Value order = sorting_order(c, x, dim, descending, start + length);
    return read(slice_view(order.shape(), dim, start, length), order);
  });
}

Picked sort(Call& c, int default_dim) {
  c.ignore({"stable"});
  const Value x = c.tensor("self");
  return sorted_part(c, x, c.dim("dim", x.rank(), default_dim), c.flag("descending", false), true,
                     0, {});
}

Values median(Call& c, const Value& self, int dim, bool skip_nan) {
  const auto pick = [&](const Value& x) {
    c.require(less(0, x.size(dim)), "there is no median of nothing");
    const Value order = sorting_order(c, x, dim);
    const Value numbers = sum(c, (~is_nan(x)).to(DType::int32), {{dim}, true});
    // NaN sorts last, so the first of them follows the numbers.
    const Value middle =
        skip_nan ? maximum(numbers - 1, 0) : where(numbers < x.size(dim), 2 * numbers, numbers - 1);
    return reordered(c, order, dim, ops::apply(Op::shift_right, Values{middle, 1}));
  };
  return Picked::from(c, self, dim, c.flag("keepdim", false), pick).both();
}

/// The least of the most frequent values, and where it last occurs.
Values mode(Call& c) {
  const Value self = c.tensor("self");
  const int dim = c.dim("dim", self.rank(), -1);
  const auto pick = [&](const Value& x) {
    c.require(less(0, x.size(dim)), "there is no mode of nothing");
    const Value order = sorting_order(c, x, dim);
    const Value sorted = c.store(reordered(c, x, dim, order));
    const Value previous = remap(
        c, sorted, x.shape(), [&](const Index& i) { return replaced(i, dim, max(i[dim] - 1, 0)); });
    const Value positions =
        c.generate(x.shape(), DType::int32, [&](const Index& i) { return Term::index(i[dim]); });
    const Value run_starts = scan(c, Op::maximum, where(sorted == previous, 0, positions), dim);
    return reordered(c, order, dim,
                     arg_extreme(c, Op::maximum, positions - run_starts, {{dim}, true}));
  };
  return Picked::from(c, self, dim, c.flag("keepdim", false), pick).both();
}

Value search(Call& c, const Value& sequence, const Value& needles, bool right) {
  Call::require_rank(sequence, 1, std::max(needles.rank(), 1));
  const int last = sequence.rank() - 1;
  for (int d = 0; d < last; ++d) {
    Call::require_rank(sequence, needles.rank(), needles.rank());
    c.require(equal(sequence.size(d), needles.size(d)), "the leading sizes {} and {} differ",
              {sequence.size(d), needles.size(d)});
  }
  const DType dtype = result_type({sequence, needles});
  const Value line = sequence.to(dtype);
  const Value sought = needles.to(dtype);
  const Value count =
      partition_point(c, needles.shape(), sequence.size(last), [&](Index i, const Expr& k) {
        const Term needle = sought.at(i);
        i.resize(last);
        const Term entry = line.at(inserted(i, last, k));
        // Negated, as in PyTorch, so that NaN lands at the end.
        return apply(Op::bit_not,
                     Terms{apply(right ? Op::less : Op::less_equal, Terms{needle, entry})});
      });
  return count.to(c.flag("out_int32", false) ? DType::int32 : DType::int64);
}

}  // namespace

Value sorting_order(Call& call, const Value& x, int dim, bool descending,
                    const std::optional<Expr>& count) {
  const Shape shape = replaced(x.shape(), dim, count.value_or(x.size(dim)));
  if (numel(shape) == 0 || x.size(dim) == 1) return call.full(shape, DType::int32, 0);
  const Index index = replaced(variables(shape), dim, Expr::index(x.rank(), x.size(dim)));
  const Term key = sort_key(call.store(x).at(index));
  return call.add({.kind = Kind::sort,
                   .shape = shape,
                   .dtype = DType::int32,
                   .inner = {x.size(dim)},
                   .operands = {{Role::element, descending ? apply(Op::bit_not, Terms{key}) : key}},
                   .body = Term::result(DType::int32),
                   .axes = {dim}});
}

Value reordered(Call& call, const Value& x, int dim, const Value& order) {
  return remap(call, x, order.shape(), [&](const Index& index) {
    return replaced(index, dim, Expr::data(order.at(index), x.size(dim)));
  });
}

Value partition_point(Call& call, const Shape& shape, const Expr& length,
                      const std::function<Term(const Index&, const Expr&)>& holds) {
  if (numel(shape) == 0 || length == 0) return call.full(shape, DType::int32, 0);
  const Expr step = Expr::index(static_cast<int>(shape.size()), length);
  return call.add({.kind = Kind::search,
                   .shape = shape,
                   .dtype = DType::int32,
                   .inner = {length},
                   .operands = {{Role::element, holds(variables(shape), step)}},
                   .body = Term::result(DType::int32)});
}

void add_order(Table& table) {
  table.add("aten.sort.default|stable", [](Call& c) { return sort(c, -1).both(); });
  table.add("aten.argsort.default|stable", [](Call& c) { return sort(c, -1).positions; });
  table.add("aten.msort", [](Call& c) { return sort(c, 0).values; });
  table.add("aten.topk", [](Call& c) {
    c.ignore({"sorted"});
    const Value x = c.tensor("self");
    return sorted_part(c, x, c.dim("dim", x.rank(), -1), c.flag("largest", true), true, 0,
                       c.expr("k"))
        .both();
  });
  table.add("aten.kthvalue", [](Call& c) {
    const Value x = c.tensor("self");
    return sorted_part(c, x, c.dim("dim", x.rank(), -1), false, c.flag("keepdim", false),
                       c.expr("k") - 1, 1)
        .both();
  });
  for (const bool skip_nan : {false, true}) {
    const std::string name = skip_nan ? "aten.nanmedian" : "aten.median";
    table.add(name, [skip_nan](Call& c) {
      const Value x = c.tensor("self");
      if (numel(x.shape()) == 0) return c.full({}, x.dtype(), not_a_number);
      return median(c, reshape(x, {numel(x.shape())}), 0, skip_nan)[0];
    });
    table.add(name + ".dim", [skip_nan](Call& c) {
      const Value x = c.tensor("self");
      return median(c, x, c.dim("dim", x.rank()), skip_nan);
    });
  }
  table.add("aten.mode", mode);
  table.add("aten.bucketize.Tensor|Scalar", [](Call& c) {
    return search(c, c.tensor("boundaries"), c.tensor("self"), c.flag("right", false));
  });
  table.add("aten.searchsorted.Tensor|Scalar", [](Call& c) {
    Value sequence = c.tensor("sorted_sequence");
    if (const auto sorter = c.optional_tensor("sorter")) {
      sequence = c.store(
          reordered(c, sequence, sequence.rank() - 1, expand(c, *sorter, sequence.shape())));
    }
    const bool right = c.flag("right", false);
    return search(c, sequence, c.tensor("self"), c.text("side", "left") == "right" || right);
  });
}

}  // namespace pumice::ops
