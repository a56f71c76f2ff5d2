// Reductions over consecutive segments of a dimension, as a scatter of each element to its segment.

#include "ops/elementwise/math.hpp"
#include "ops/indexing/indices.hpp"
#include "ops/lower/invoke.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/order.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// Along the last dimension: where each segment starts, and then where the last one ends.
Value segment_offsets(Call& c, int axis, const Expr& size) {
  const bool has_lengths = c.has("lengths");
  Value offsets = c.tensor(has_lengths ? "lengths" : "offsets");
  require_indices(offsets);
  Call::require_rank(offsets, axis + 1, axis + 1);
  const bool is_trusted = c.flag("unsafe", false);
  if (!has_lengths) return offsets;
  const Value zeros = c.full(replaced(offsets.shape(), axis, 1), offsets.dtype(), 0);
  const Value lengths = concatenate(c, {zeros, offsets}, axis);
  offsets = scan(c, Op::add, lengths, axis);
  if (is_trusted) return offsets;
  const Value is_bad = (lengths < 0) | (sum(c, lengths, {{axis}, true}) != size);
  return c.store(unless_fault(c, offsets, is_bad, "a length is negative, or they miss the size"));
}

/// The operator's name for a reduction, that of `scatter_reduce`, and what it starts from.
struct SegmentReduction {
  std::string_view name;
  const char* scatter;
  double identity;
};

SegmentReduction reduction_named(const std::string& name) {
  static constexpr SegmentReduction all[] = {
      {"sum", "sum", 0},          {"mean", "sum", 0},          {"prod", "prod", 1},
      {"max", "amax", -infinity}, {"amax", "amax", -infinity}, {"min", "amin", infinity},
      {"amin", "amin", infinity}};
  for (const SegmentReduction& reduction : all) {
    if (reduction.name == name) return reduction;
  }
  fail<FormatError>("there is no reduction '{}'", name);
}

Value segment_reduce(Call& c) {
  const Value x = c.tensor("data");
  Call::require_rank(x, 1, x.rank());
  const int axis = c.dim("axis", x.rank(), 0);
  const SegmentReduction reduction = reduction_named(c.text("reduce"));
  const Value given = segment_offsets(c, axis, x.size(axis));
  const Expr count = given.size(-1) - 1;
  const Shape lines(x.shape().begin(), x.shape().begin() + axis + 1);
  const Value offsets = expand(c, given, replaced(lines, axis, count + 1));

  // Bin 0 takes the elements before the first segment, and the last bin those after the last.
  const Value bins = partition_point(c, lines, count + 1, [&](const Index& i, const Expr& k) {
    return apply(Op::less_equal, Terms{offsets.at(replaced(i, axis, k)), Term::index(i[axis])});
  });
  const auto head = [&](const Index& i) { return Index(i.begin(), i.begin() + axis + 1); };
  const Value initial = c.tensor("initial", reduction.identity);
  const Value totals =
      invoke(c, "aten.scatter_reduce.two",
             {{"self", c.full(replaced(x.shape(), axis, count + 2), x.dtype(), initial)},
              {"dim", aten::Argument{int64_t{axis}}},
              {"index", remap(c, bins, x.shape(), head)},
              {"src", x},
              {"reduce", aten::Argument{std::string(reduction.scatter)}}});
  const Value result = read(slice_view(totals.shape(), axis, 1, count), totals);
  if (reduction.name != "mean") return result;
  const Value lengths = c.generate(result.shape(), offsets.dtype(), [&](const Index& i) {
    return offsets.at(replaced(head(i), axis, i[axis] + 1)) - offsets.at(head(i));
  });
  return where(lengths > 0, result / lengths, c.has("initial") ? result : not_a_number);
}

}  // namespace

void add_segments(Table& table) { table.add("aten.segment_reduce", segment_reduce); }

}  // namespace pumice::ops
