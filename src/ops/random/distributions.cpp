// torch.rand and its kin.

#include <cfloat>

#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/random/generator.hpp"
#include "ops/reduce/order.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// What a factory makes: a tensor like "self" if it has one, but for the arguments it is given.
struct Blank {
  Shape shape;
  DType dtype;

  static Blank of(Call& c, DType usual = DType::float32) {
    if (!c.has("self")) return {c.exprs("size"), c.dtype("dtype", usual)};
    const Value model = complex_operand(c, "self").real;
    return {model.shape(), c.dtype("dtype", model.dtype())};
  }
};

using Sampler = std::function<Value(Call&, const RandomBits&, DType)>;

Operator sampling(Sampler sampler, DType usual = DType::float32) {
  return [sampler = std::move(sampler), usual](Call& c) {
    const auto [shape, dtype] = Blank::of(c, usual);
    return sampler(c, draw(c, shape), dtype).to(dtype);
  };
}

/// Both parts are drawn alike, and multiplied by `scale`.
ComplexOperator sampling_parts(double scale) {
  return [scale](Call& c, const Operator& real) -> Results {
    const auto part = [&] { return std::get<Value>(real(c).list.at(0)); };
    const Value first = part();
    if (c.has("dtype") && !is_complex(c, "dtype")) return first;
    return Complex{first * scale, part() * scale};
  };
}

/// A number among the arguments that must not be negative, or with `strictly` not 0 either.
Real positive(Call& c, Call::Name name, std::optional<double> fallback, bool strictly = true) {
  const Real value = c.real(name, fallback);
  const Real zero = Real::of(0.0);
  c.require(strictly ? less(zero, value) : negate(less(value, zero)),
            fmt::format("'{}' is too small", name));
  return value;
}

Value uniform_between(Call& c, const RandomBits& bits, DType dtype) {
  const Real from = c.real("from", 0);
  const Real to = c.real("to", 1);
  c.require(negate(less(to, from)), "the range is empty");
  const Value x = (from + bits.uniform(dtype) * (to - from)).to(dtype);
  // Rounding may reach the upper end, which does not belong to the range.
  return where(x < to, x, from);
}

/// From `low` on, below `high`. Their difference may wrap, and 0 stands for all of 2^64.
Value integers_between(const RandomBits& bits, const Value& low, const Value& high) {
  constexpr int64_t sign = std::numeric_limits<int64_t>::min();
  const Value count = high.to(DType::int64) - low;
  const Value all = bits.as_int64();
  const Value huge = where((all ^ sign) < (count ^ sign), all, all - count);
  return low + where(count > 0, ops::apply(Op::fmod, {bits.as_natural(), maximum(count, 1)}), huge);
}

/// One past the last of the integers that `dtype` holds without a gap. For int64 that wraps.
int64_t integer_end(DType dtype) {
  if (dtype == DType::boolean) return 2;
  if (dtype == DType::int64) return std::numeric_limits<int64_t>::min();
  if (is_float(dtype)) return (int64_t{1} << significant_bits(dtype)) + 1;
  return int64_t{1} << (8 * size_of(dtype) - (dtype == DType::uint8 ? 0 : 1));
}

Sampler integers_named(Call::Name low_name, Call::Name high_name) {
  return [=](Call& c, const RandomBits& bits, DType dtype) {
    const Expr low = c.expr(low_name, 0);
    const int64_t end = integer_end(dtype);
    if (!c.has(high_name)) return integers_between(bits, low, end);
    const Expr high = c.expr(high_name);
    c.require(less(low, high), "there is no integer from {} below {}", {low, high});
    if (dtype != DType::int64 && !is_float(dtype)) {
      const bool is_signed = dtype != DType::uint8 && dtype != DType::boolean;
      c.require(both(less_equal(is_signed ? -end : 0, low), less_equal(high, end)),
                "the integers from {} below {} do not fit the dtype", {low, high});
    }
    return integers_between(bits, low, high);
  };
}

Value normal_with(Call& c, const RandomBits& bits, double mean, double deviation) {
  return bits.normal() * positive(c, "std", deviation, false) + c.real("mean", mean);
}

/// Each part has the mean, and half the variance.
Results complex_normal(Call& c, const Operator& real) {
  const auto part = [&] {
    const Value mean = c.real("mean", 0);
    return (std::get<Value>(real(c).list.at(0)) - mean) / std::numbers::sqrt2 + mean;
  };
  return Complex{part(), part()};
}

/// The form whose mean or deviation is a tensor.
Value normal_of_tensors(Call& c) {
  const Value mean = c.tensor("mean");
  const Value deviation = c.tensor("std", 1.0);
  const Value noise = draw(c, broadcast_shapes(c, mean.shape(), deviation.shape())).normal();
  const Value x = (noise * deviation + mean).to(result_type({mean, deviation}));
  return unless_fault(c, x, ~(deviation >= 0), "a standard deviation is negative");
}

Value coin_flips(Call& c, const Value& probability) {
  const Value self = c.tensor("self");
  const Value p = expand(c, probability, self.shape());
  const Value heads = (draw(c, self.shape()).uniform() < p).to(self.dtype());
  return unless_fault(c, heads, ~((p >= 0) & (p <= 1)), "a probability is not between 0 and 1");
}

Value geometric(Call& c, const RandomBits& bits, DType) {
  const Real p = positive(c, "p", {});
  c.require(less(p, Real::of(1.0)), "'p' is too large");
  return ceil(bits.exponential() / -log1p(-Value(p)));
}

Value cauchy(Call& c, const RandomBits& bits, DType dtype) {
  const Value angle = pi * (bits.open_uniform() - 0.5);
  const Value x = c.real("median", 0) + positive(c, "sigma", 1) * (sin(angle) / cos(angle));
  return clamp(x, -largest_finite(dtype), largest_finite(dtype));
}

/// Logarithms of gamma variates, which themselves underflow for a small concentration. The method
/// is Marsaglia and Tsang's, for one more than it. It accepts over 95% of its candidates, so a few
/// at once stand in for its loop.
Value log_gamma_variates(Call& c, const Value& given) {
  constexpr int candidates = 8;
  c.keep_digits();
  const Value alpha = given.as(DType::float32);
  const Value d = alpha + 2.0 / 3;
  const Shape shape = inserted(alpha.shape(), 0, candidates);
  const Value x = c.store(draw(c, shape).normal());
  const Value t = x * rsqrt(9 * d);
  // The logarithm of the chance to accept. In its series, the terms that cancel are left out.
  const Value series = 0.25 - t * (0.2 - t * (1.0 / 6 - t / 7));
  const Value chance = where(abs(t) < 0.1, -3 * d * square(t * t) * series,
                             3 * d * (log1p(t) - t * (1 - t * (0.5 - t / 3))));
  const Value is_accepted = (t > -1) & (-draw(c, shape).exponential() < chance);
  const Value first = arg_extreme(c, Op::maximum, is_accepted.to(DType::int32), {{0}, true});
  const Value chosen = reshape(reordered(c, t, 0, first), alpha.shape());
  const Value logs =
      log(d) + 3 * log1p(maximum(chosen, -1)) - draw(c, alpha.shape()).exponential() / alpha;
  return unless_fault(c, logs, ~(alpha >= 0), "a concentration is negative");
}

/// As in PyTorch, it is never 0.
Value standard_gamma(Call& c) {
  const Value alpha = c.tensor("self");
  return maximum(exp(log_gamma_variates(c, alpha)), FLT_MIN).as(alpha.dtype());
}

Value dirichlet(Call& c) {
  const Value alpha = c.tensor("self");
  Call::require_rank(alpha, 1, alpha.rank());
  const Value shares = c.row(Norm::softmax, log_gamma_variates(c, alpha), {alpha.rank() - 1});
  return clamp(shares, FLT_MIN, 1 - FLT_EPSILON / 2.0).as(alpha.dtype());
}

/// The weights over the largest of their row, in calls that are an InputError unless they are
/// valid.
Value relative_weights(Call& c, const Value& given) {
  const Value weights = given.as(DType::float32);
  const Value spoilt = where(weights >= 0, weights, infinity);
  const Value top =
      reduce_over(c, Op::maximum, spoilt, {{weights.rank() - 1}, true}, DType::float32);
  return unless_fault(c, weights / top, (top == 0) | is_inf(top),
                      "the weights of a row are all 0, or one is negative, infinite or NaN");
}

/// The running sums are of integers: those of floats could rise by rounding at a weight of 0.
Value with_replacement(Call& c, const Value& weights, const Shape& shape) {
  const int last = weights.rank() - 1;
  const Value ends = scan(c, Op::add, ceil(weights * 0x1p32).to(DType::int64), last);
  const Value total = read(slice_view(ends.shape(), last, ends.size(-1) - 1, 1), ends);
  const Value points =
      c.store(ops::apply(Op::fmod, {draw(c, shape).as_natural(), maximum(total, 1)}));
  return partition_point(c, shape, ends.size(-1), [&](const Index& i, const Expr& k) {
    return apply(Op::less_equal, Terms{ends.at(replaced(i, last, k)), points.at(i)});
  });
}

Value multinomial(Call& c) {
  Call::require_rank(c.tensor("self"), 1, 2);
  const Value weights = relative_weights(c, c.tensor("self"));
  const int last = weights.rank() - 1;
  const Expr count = c.expr("num_samples");
  const bool replaces = c.flag("replacement", false);
  const Expr most = replaces ? count : weights.size(-1);
  c.require(both(less(0, weights.size(-1)), within(count - 1, most)),
            "it cannot draw {} of {} categories", {count, weights.size(-1)});
  if (replaces && count != 1) {
    return with_replacement(c, weights, replaced(weights.shape(), last, count)).to(DType::int64);
  }
  // Each category waits an exponential time at the rate of its weight, and the first to come win.
  const Value speeds = weights / draw(c, weights.shape()).exponential();
  if (count == 1) return arg_extreme(c, Op::maximum, c.store(speeds), {{last}, true});
  const Value order = sorting_order(c, c.store(speeds), last, true);
  return read(slice_view(order.shape(), last, 0, count), order).to(DType::int64);
}

Value permutation(Call& c) {
  const Value keys = c.store(draw(c, {c.expr("n")}).as_int64());
  return sorting_order(c, keys, 0).to(c.dtype("dtype", DType::int64));
}

void add_continuous(Table& table) {
  table.add("aten.rand.default|generator aten.rand_like",
            sampling([](Call&, auto& bits, DType dtype) { return bits.uniform(dtype); }));
  table.add_complex("aten.rand aten.rand_like", sampling_parts(1));
  table.add("aten.randn.default|generator aten.randn_like",
            sampling([](Call&, auto& bits, DType) { return bits.normal(); }));
  table.add_complex("aten.randn aten.randn_like", sampling_parts(std::numbers::sqrt2 / 2));
  table.add("aten.uniform", sampling(uniform_between));
  table.add("aten.normal.float_float aten.normal_functional",
            sampling([](Call& c, auto& bits, DType) { return normal_with(c, bits, 0, 1); }));
  table.add_complex("aten.uniform", sampling_parts(1));
  table.add_complex("aten.normal_functional", complex_normal);
  table.add("aten.normal.Tensor_float|float_Tensor|Tensor_Tensor", normal_of_tensors);
  table.add("aten.log_normal",
            sampling([](Call& c, auto& bits, DType) { return exp(normal_with(c, bits, 1, 2)); }));
  table.add("aten.exponential", sampling([](Call& c, auto& bits, DType) {
              return bits.exponential() / positive(c, "lambd", 1);
            }));
  table.add("aten._standard_gamma", standard_gamma);
  table.add("aten._sample_dirichlet", dirichlet);
  table.add("aten.cauchy", sampling(cauchy));
}

}  // namespace

void add_distributions(Table& table) {
  add_continuous(table);
  table.add("aten.randint.default|low|generator|low_generator aten.randint_like.default|low_dtype",
            sampling(integers_named("low", "high"), DType::int64));
  table.add("aten.random.default|from|to", sampling(integers_named("from", "to")));
  table.add("aten.geometric", sampling(geometric));
  table.add("aten.bernoulli", [](Call& c) { return coin_flips(c, c.tensor("self")); });
  table.add("aten.bernoulli.p|Tensor", [](Call& c) { return coin_flips(c, c.tensor("p", 0.5)); });
  table.add("aten.multinomial", multinomial);
  table.add("aten.randperm.default|generator", permutation);
}

}  // namespace pumice::ops
