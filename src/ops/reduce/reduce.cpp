#include "ops/reduce/reduce.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise/math.hpp"

namespace pumice::ops {
namespace {

/// A tensor's dimensions, split into those of a reduction's result and those that it loops over.
class SplitDims {
 public:
  SplitDims(const Value& x, const Axes& axes) : keep_(axes.keep) {
    for (int d = 0; d < x.rank(); ++d) {
      reduced_.push_back(std::ranges::count(axes.dims, d) > 0);
      if (reduced_.back()) inner.push_back(x.size(d));
      if (!reduced_.back() || keep_) shape.push_back(reduced_.back() ? 1 : x.size(d));
    }
  }

  Index join(const Index& outer, const Index& loop) const {
    Index index;
    auto i = outer.begin();
    auto k = loop.begin();
    for (const bool reduced : reduced_) {
      index.push_back(reduced ? *k++ : *i);
      if (!reduced || keep_) ++i;
    }
    return index;
  }

  Shape shape;
  Shape inner;

 private:
  std::vector<bool> reduced_;
  bool keep_;
};

Value scalar(const Term& term) { return {nullptr, {}, term.type(), term}; }

/// An int32 that is greatest where `x` is the maximum or the minimum, as `op` says. NaN beats all.
Value ordering_key(Op op, const Value& x) {
  constexpr int top = std::numeric_limits<int32_t>::max();
  Value key = x.as(DType::int32);
  if (is_float(x.dtype())) {
    const Value magnitude = bit_cast(x) & top;
    key = where(sign_bit(x), -magnitude, magnitude);
  }
  return where(is_nan(x), top, op == Op::maximum ? key : ~key);
}

}  // namespace

Axes Axes::from(int first, const Value& x, bool keep) {
  Axes axes = {{}, keep};
  for (int d = first; d < x.rank(); ++d) axes.dims.push_back(d);
  return axes;
}

Axes Axes::of(Call& call, const Value& x) {
  const Axes axes = {call.dims("dim", x.rank()), call.flag("keepdim", false)};
  return axes.dims.empty() ? from(0, x, axes.keep) : axes;
}

Expr Axes::count(const Value& x) const { return numel(SplitDims(x, *this).inner); }

Value reduce_over(Call& call, Op op, const Value& x, const Axes& axes, DType dtype,
                  const Epilogue& epilogue) {
  const SplitDims dims(x, axes);
  const Value operand = x.dtype() == DType::boolean ? x.to(DType::int32) : x;
  return call.reduce(
      op, dims.shape, dtype, dims.inner,
      [&](const Index& i, const Index& k) { return operand.at(dims.join(i, k)); },
      [&](const Term& result, const Index&) {
        return epilogue ? epilogue(scalar(result)).term() : result;
      });
}

Value sum(Call& call, const Value& x, const Axes& axes) {
  return reduce_over(call, Op::add, x, axes, x.dtype());
}

Value mean(Call& call, const Value& x, const Axes& axes) {
  return reduce_over(call, Op::add, x, axes, x.dtype(),
                     [&](const Value& total) { return total / axes.count(x); });
}

Value variance(Call& call, const Value& x, const Axes& axes, double correction) {
  const Value wide = x.as(DType::float32);
  const Value deviation = wide - mean(call, wide, {axes.dims, true});
  const Value freedom = maximum(Value(Real::of(axes.count(x)) - Real::of(correction)), 0);
  return reduce_over(call, Op::add, square(deviation), axes, DType::float32,
                     [&](const Value& total) { return total / freedom; });
}

Value vector_norm(Call& call, const Value& x, double order, const Axes& axes) {
  const DType dtype = floating(x).dtype();
  const Value size = abs(floating(x));
  if (order == 0) return sum(call, (x != 0).to(dtype), axes);
  if (order == -infinity) return reduce_over(call, Op::minimum, size, axes, dtype);
  if (order == infinity) return reduce_over(call, Op::maximum, size, axes, dtype, relu);
  return reduce_over(call, Op::add, pow(order == 2 ? floating(x) : size, order), axes, dtype,
                     [&](const Value& total) { return pow(total, 1 / order); });
}

Value arg_extreme(Call& call, Op op, const Value& x, const Axes& axes) {
  const SplitDims dims(x, axes);
  return first_extreme(call, op, dims.shape, dims.inner, [&](const Index& i, const Index& k) {
    return IndexedElement{x.at(dims.join(i, k)), flatten(k, dims.inner)};
  });
}

// Finding the extreme and then searching for it would fail for floats: stored in fp16, it may equal
// none of them. So each value and its position are packed into the halves of an int64, and one
// maximum finds both. Values of int64 leave no room for that, but are exact and can take two
// passes.
Value first_extreme(Call& call, Op op, const Shape& shape, const Shape& inner,
                    const std::function<IndexedElement(const Index&, const Index&)>& element_at) {
  if (numel(shape) == 0) return call.full(shape, DType::int64, 0);
  constexpr int last = std::numeric_limits<int32_t>::max();
  const IndexedElement c =
      element_at(variables(shape), variables(inner, static_cast<int>(shape.size())));
  const auto reduce_valid = [&](Op combine, const Term& term, const Body& body) {
    const auto operand = [&](const Index&, const Index&) {
      return guard(c.valid, term, identity_of(combine, term.type()));
    };
    return call.reduce(combine, shape, DType::int64, inner, operand, body);
  };
  const Term position = Term::index(c.position);
  if (c.value.type() == DType::int64) {
    const Term hit = pumice::apply(Op::equal, {c.value, reduce_valid(op, c.value, {}).term()});
    return reduce_valid(Op::minimum, select(hit, position, last), {});
  }
  const Value key = ordering_key(op, scalar(c.value)).to(DType::int64);
  const Value packed = ops::apply(Op::shift_left, {key, 32}) | scalar(last - position);
  return reduce_valid(Op::maximum, packed.term(), [&](const Term& best, const Index&) {
    return last - cast(best, DType::int32);
  });
}

}  // namespace pumice::ops
