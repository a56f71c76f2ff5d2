// Counting elements by their values, as a scatter of ones.
#include "ops/elementwise/math.hpp"
#include "ops/indexing/compaction.hpp"
#include "ops/indexing/indices.hpp"
#include "ops/lower/invoke.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// For each of `count` bins, the sum of the weights that go there. Bin number `count` is dropped.
Value sums_by_bin(Call& c, const Value& bins, const Value& weights, const Expr& count) {
  const Value sums = invoke(c, "aten.scatter_add.default",
                            {{"self", c.full({count + 1}, weights.dtype(), 0)},
                             {"dim", aten::Argument{int64_t{0}}},
                             {"index", bins},
                             {"src", weights}});
  return read(slice_view(sums.shape(), 0, 0, count), sums);
}

/// One more than the largest of the integers.
Expr bins_needed(Call& call, const Value& x) {
  constexpr int64_t most = INT32_MAX - 1;
  if (numel(x.shape()) == 0) return 0;
  const int fault = call.fault("a value is negative or too large");
  const Value highest =
      call.reduce(Op::maximum, {}, DType::int32, x.shape(), [&](const Index&, const Index& k) {
        return cast(check(x.at(k), 0, most, fault), DType::int32);
      });
  return read_size(call, maximum(highest, -1) + 1, most);
}

Value bincount(Call& c) {
  const Value x = c.tensor("self");
  Call::require_rank(x, 1, 1);
  require_indices(x);
  const Expr least = c.expr("minlength", 0);
  c.require(less_equal(0, least), "minlength {} is negative", {least});
  const Expr count = max(bins_needed(c, x), least);
  const std::optional<Value> weights = c.optional_tensor("weights");
  if (!weights || x.size(0) == 0) {
    return sums_by_bin(c, x, c.full(x.shape(), DType::int32, 1), count).to(DType::int64);
  }
  Call::require_rank(*weights, 1, 1);
  c.require(equal(weights->size(0), x.size(0)), "there are {} weights for {} values",
            {weights->size(0), x.size(0)});
  const DType dtype = weights->dtype() == DType::float32 ? DType::float32 : DType::float64;
  return sums_by_bin(c, x, weights->to(dtype), count);
}

/// The ends of the outer bins: those given, or if they are equal the extremes of `x`.
Values histogram_range(Call& c, const Value& x) {
  const Value given_low = c.full({}, DType::float32, c.tensor("min", 0));
  const Value given_high = c.full({}, DType::float32, c.tensor("max", 0));
  const Value is_automatic = (given_low == given_high) & (Value(x.size(0)) > 0);
  const auto extreme = [&](Op op) {
    return c.reduce(op, {}, DType::float32, x.shape(),
                    [&](const Index&, const Index& k) { return x.at(k); });
  };
  const Value low = where(is_automatic, extreme(Op::minimum), given_low);
  const Value high = where(is_automatic, extreme(Op::maximum), given_high);
  const Value margin = (low == high).to(DType::float32);
  const Value is_bad = is_nan(low) | is_inf(low) | is_nan(high) | is_inf(high) | (high < low);
  return {c.store(unless_fault(c, low - margin, is_bad, "the range is not finite, or is reversed")),
          c.store(high + margin)};
}

Value histc(Call& c) {
  c.keep_digits();
  const Value self = c.tensor("self");
  const Value x = reshape(self, {numel(self.shape())}).to(DType::float32);
  const Expr count = c.expr("bins", 100);
  c.require(less(0, count), "there are {} bins", {count});
  const Values ends = histogram_range(c, x);
  const Value width = ends[1] - ends[0];
  const Value scaled = (x - ends[0]) * count;
  // A GPU's quotient may be a little off, which would move a value on an edge to the wrong bin.
  const Value guess = floor(scaled / width);
  const Value bin = where((guess + 1) * width <= scaled, guess + 1,
                          where(guess * width > scaled, guess - 1, guess));
  const Value is_inside = (x >= ends[0]) & (x <= ends[1]);
  const Value bins = where(is_inside, clamp(bin.to(DType::int32), 0, count - 1), count);
  return sums_by_bin(c, bins, c.full(x.shape(), DType::int32, 1), count).to(self.dtype());
}

}  // namespace

void add_histogram(Table& table) {
  table.add("aten.bincount", bincount);
  table.add("aten.histc", histc);
}

}  // namespace pumice::ops
