// Reading at positions that a tensor gives.

#include "ops/indexing/compaction.hpp"
#include "ops/indexing/indices.hpp"
#include "ops/lower/scope.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {
namespace {

/// Turns elements of `indices` into positions along a dimension of `size`.
auto index_checker(Call& c, const Value& indices, const Expr& size, std::string_view message,
                   bool from_end = false) {
  require_indices(indices);
  c.require(either(less(0, size), equal(numel(indices.shape()), 0)),
            fmt::format("{}, which is empty", message));
  return [size, from_end, fault = c.fault(message)](const Term& index) {
    return checked_position(index, size, fault, from_end);
  };
}

std::string out_of_bounds(int dim) {
  return fmt::format("an index is out of bounds in dimension {}", dim);
}

Value flat(const Value& x) { return reshape(x, {numel(x.shape())}); }
Value at_least_vector(const Value& x) { return x.rank() == 0 ? flat(x) : x; }

/// `x` with dimension `dim` replaced by those of `indices`.
Value take_slices(Call& c, const Value& x, int dim, const Value& indices, std::string_view message,
                  bool from_end = false) {
  auto checked = index_checker(c, indices, x.size(dim), message, from_end);
  Shape shape = erased(x.shape(), dim);
  shape.insert(shape.begin() + dim, indices.shape().begin(), indices.shape().end());
  return gathered(c, x, shape, [&](Index index) {
    auto first = index.begin() + dim;
    Expr position = checked(indices.at({first, first + indices.rank()}));
    index.insert(index.erase(first, first + indices.rank()), position);
    return index;
  });
}

Value index_select(Call& c) {
  Value x = c.tensor("self");
  int dim = c.dim("dim", x.rank());
  Value result =
      take_slices(c, at_least_vector(x), dim, flat(c.tensor("index")), out_of_bounds(dim));
  return x.rank() == 0 ? reshape(result, {}) : result;
}

Value gather(Call& c, const Value& self, int dim, const Value& given, bool from_end) {
  if (numel(given.shape()) == 0) return c.full(given.shape(), self.dtype(), 0);
  Value x = at_least_vector(self);
  Value indices = at_least_vector(given);
  Call::require_rank(indices, x.rank(), x.rank());
  for (int d = 0; d < x.rank(); ++d) {
    if (d == dim) continue;
    c.require(less_equal(indices.size(d), x.size(d)),
              "the indices have size {} in dimension {}, but the tensor has {}",
              {indices.size(d), d, x.size(d)});
  }
  auto checked = index_checker(c, indices, x.size(dim), out_of_bounds(dim), from_end);
  Value result = gathered(c, x, indices.shape(), [&](const Index& index) {
    return replaced(index, dim, checked(indices.at(index)));
  });
  return reshape(result, given.shape());
}

Value take_along_dim(Call& c) {
  Value x = c.tensor("self");
  Value indices = c.tensor("indices");
  if (!c.has("dim") || x.rank() == 0) {
    return reshape(gather(c, flat(x), 0, flat(indices), false),
                   c.has("dim") ? Shape{} : Shape{numel(indices.shape())});
  }
  int dim = c.dim("dim", x.rank());
  Call::require_rank(indices, x.rank(), x.rank());
  Shape shape = broadcast_shapes(c, replaced(x.shape(), dim, 1), indices.shape());
  return gather(c, expand(c, x, replaced(shape, dim, x.size(dim))), dim, expand(c, indices, shape),
                true);
}

Value advanced_index(Call& c, const Value& x, const std::vector<std::optional<Value>>& entries) {
  AdvancedIndex picks(c, x.shape(), entries);
  return gathered(c, x, picks.shape(), [&](const Index& index) { return picks.source(index); });
}

Value masked_select(Call& c) {
  Value x = c.tensor("self");
  Value mask = c.tensor("mask");
  Shape shape = broadcast_shapes(c, x.shape(), mask.shape());
  const Value picked = advanced_index(c, flat(expand(c, x, shape)), {flat(expand(c, mask, shape))});
  // The export bounds the count by the size of `x`, even where the mask broadcasts it.
  if (const int64_t most = numel(x.shape()).range().max; shape != x.shape() && most < INT32_MAX) {
    c.scope().assumptions.insert(negate(less(most, picked.size(0))).hash());
  }
  return picked;
}

Value one_hot(Call& c) {
  Value x = c.tensor("self");
  Expr classes = c.expr("num_classes", -1);
  if (classes == -1) {
    fail<UnsupportedError>("without num_classes, the size of its result depends on the data");
  }
  require_indices(x);
  int fault = c.fault("a class is out of range");
  return c.generate(inserted(x.shape(), x.rank(), classes), DType::int64, [&](const Index& index) {
    Term chosen = check(x.at(erased(index, x.rank())), 0, classes, fault);
    return apply(Op::equal, Terms{chosen, Term::index(index.back())});
  });
}

/// `repeated_positions` for counts whose sum the host must read.
Value counted_positions(Call& c, const Value& counts) {
  const int fault = c.fault("a count is negative or too large");
  const Value checked = c.generate(counts.shape(), DType::int64, [&](const Index& i) {
    return cast(check(counts.at(i), 0, INT32_MAX, fault), DType::int64);
  });
  const Expr size = counts.size(0);
  const Value ends = c.store(scan(c, Op::add, checked, 0));
  const Value last = c.generate({}, DType::int64, [&](const Index&) {
    return guard(less(0, size), ends.at({size - 1}), int64_t{0});
  });
  const Expr total = read_size(c, last, Range().max);
  return partition_point(c, {total}, size, [&](const Index& i, const Expr& k) {
    return apply(Op::less_equal, Terms{ends.at({k}), Term::index(i[0])});
  });
}

/// 0 repeated counts[0] times, then 1 repeated counts[1] times, and so on.
Value repeated_positions(Call& c, const Value& counts) {
  if (!c.has("output_size")) {
    std::optional<std::vector<int64_t>> known = constant_elements(c, counts);
    if (!known) return counted_positions(c, counts);
    std::vector<int64_t> positions;
    for (int64_t i = 0; i < std::ssize(*known); ++i) {
      c.require(within((*known)[i], (1 << 28) - std::ssize(positions)), "count {} is out of range",
                {(*known)[i]});
      positions.insert(positions.end(), (*known)[i], i);
    }
    return constant_vector(c, std::move(positions));
  }
  Expr total = c.expr("output_size");
  int fault = c.fault("the counts are negative or do not add up to output_size");
  Value ends = c.reduce(Op::add, counts.shape(), DType::int32, counts.shape(),
                        [&](const Index& index, const Index& other) {
                          Term count =
                              cast(check(counts.at(other), 0, total + 1, fault), DType::int32);
                          return guard(less_equal(other[0], index[0]), count, 0);
                        });
  c.require(either(less(0, counts.size(0)), equal(total, 0)), "no counts add up to {}", {total});
  return c.reduce(
      Op::add, {total}, DType::int32, counts.shape(),
      [&](const Index& index, const Index& other) {
        return cast(apply(Op::less_equal, Terms{ends.at(other), Term::index(index[0])}),
                    DType::int32);
      },
      [&](const Term& passed, const Index&) {
        // The minimum changes nothing, but makes the result depend on the check.
        Term sum = check(ends.at({counts.size(0) - 1}), total, total + 1, fault);
        return apply(Op::minimum, Terms{passed, sum + Term::index(counts.size(0))});
      });
}

Value repeat_interleave(Call& c) {
  Value x = c.has("dim") ? at_least_vector(c.tensor("self")) : flat(c.tensor("self"));
  int dim = c.dim("dim", x.rank(), 0);
  Value counts = c.tensor("repeats");
  Call::require_rank(counts, 0, 1);
  require_indices(counts);
  std::optional<Number> each = c.host_value(counts);
  if (!each) {
    return take_slices(c, x, dim, repeated_positions(c, expand(c, counts, {x.size(dim)})),
                       "the counts do not add up to output_size");
  }
  Expr count = each->bits;
  Expr size = x.size(dim) * count;
  c.require(less_equal(0, count), "count {} is negative", {count});
  c.require(equal(c.expr("output_size", size), size), "output_size is not {}", {size});
  return remap(c, x, replaced(x.shape(), dim, size),
               [&](const Index& index) { return replaced(index, dim, index[dim] / count); });
}

}  // namespace

void add_gather(Table& table) {
  table.add("aten.embedding", [](Call& c) {
    c.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});
    return take_slices(c, c.tensor("weight"), 0, c.tensor("indices"), "an id is outside the table");
  });
  table.add("aten.index_select", index_select);
  table.add("aten.take", [](Call& c) {
    return take_slices(c, flat(c.tensor("self")), 0, c.tensor("index"), out_of_bounds(0), true);
  });
  table.add("aten.gather", [](Call& c) {
    Value x = c.tensor("self");
    return gather(c, x, c.dim("dim", x.rank()), c.tensor("index"), false);
  });
  table.add("aten.take_along_dim", take_along_dim);
  table.add("aten.index.Tensor aten._unsafe_index.Tensor", [](Call& c) {
    return advanced_index(c, c.tensor("self"), c.optional_tensors("indices"));
  });
  table.add("aten.masked_select", masked_select);
  table.add("aten.one_hot", one_hot);
  table.add("aten.repeat_interleave.self_int|self_Tensor", repeat_interleave);
  table.add("aten.repeat_interleave.Tensor", [](Call& c) {
    Value counts = c.tensor("repeats");
    Call::require_rank(counts, 1, 1);
    require_indices(counts);
    return repeated_positions(c, counts).to(counts.dtype());
  });
}

}  // namespace pumice::ops
