// PyTorch resizes uint8 one dimension after the other, with weights that it computes in float64 and
// rounds to 16 bits. In float32 too many would round the other way, so they are int64 fractions
// here.

#include "ops/resample/bytes.hpp"

#include <cmath>

#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// Bits after the point: of a position in the image, and of a distance or a weight.
constexpr int position_bits = 44;
constexpr int weight_bits = 29;
/// Its positions fit int64.
constexpr int64_t longest_side = int64_t{1} << 17;

Value fixed_point(const Real& value, int bits) {
  return round(value * Real::of(std::ldexp(1.0, bits)));
}

Value fixed_weight(double value) { return fixed_point(Real::of(value), weight_bits); }

/// Drops `bits` bits, and rounds.
Value rounded_shift(const Value& x, const Value& bits) {
  const Value half = ops::apply(Op::shift_left, {Value(1).to(x.dtype()), bits - 1});
  return ops::apply(Op::shift_right, {x + half, bits});
}

/// Horner's rule, from the highest power.
Value fixed_polynomial(const Value& x, std::initializer_list<double> coefficients) {
  Value sum = 0;
  for (const double coefficient : coefficients) {
    sum = rounded_shift(sum * x, weight_bits) + fixed_weight(coefficient);
  }
  return sum;
}

/// 0, 1, 2, ... along one of `rank` dimensions.
Value counting(Call& c, const Expr& size, int dim, int rank) {
  return c.generate(replaced(Shape(rank, 1), dim, size), DType::int64,
                    [&](const Index& i) { return Term::index(i[dim]); });
}

/// The taps of one dimension. Its tensors are [output, tap, 1], or broadcast to that.
class ByteTaps {
 public:
  ByteTaps(Call& c, const Axis& axis, ByteFilter filter, bool antialias)
      : c_(c), axis_(axis), filter_(filter), antialias_(antialias) {
    // A dimension that keeps its size is copied, whatever the factor.
    const Expr same = equal(axis.input, axis.output);
    scale_ = axis.exact_scale() * Real::of(negate(same)) + Real::of(same);
    const Expr widens = antialias ? less(Real::of(1.0), scale_) : 0;
    stretch_ = scale_ * Real::of(widens) + Real::of(negate(widens));
  }

  /// The input pixel of each tap. It may lie past the end, where its weight is 0.
  Value pixels() const {
    const Expr length = clamp(ceil(support()) * 2 + int{antialias_}, 1, axis_.input);
    const Value start = centres(Real::of(1.0)) - fixed_point(support(), position_bits);
    return maximum(rounded_shift(start, position_bits), 0) + counting(c_, length, 1, 3);
  }

  /// Before normalising. Without antialiasing, the border pixel stands in for those beyond it.
  Value weights(const Value& pixel) const {
    const Value beyond = antialias_ ? Value(0) : counting(c_, 5, 2, 3) - 2;
    const Value counts =
        (beyond == 0) | ((beyond < 0) & (pixel == 0)) | ((beyond > 0) & (pixel == axis_.input - 1));
    const Real shrink = Real::of(1.0) / stretch_;
    const Value place = (2 * (pixel + beyond) + 1) * fixed_point(shrink, position_bits - 1);
    const Value distance = rounded_shift(abs(place - centres(shrink)), position_bits - weight_bits);
    const Value each = where(counts & (pixel < axis_.input), weight_at(distance), 0);
    return sum(c_, c_.store(each), {{2}, true});
  }

 private:
  Real support() const { return stretch_ * Real::of(filter_ == ByteFilter::linear ? 1.0 : 2.0); }

  /// Where each output pixel lies, from the input's edge, times `factor`.
  Value centres(const Real& factor) const {
    const Value i = counting(c_, axis_.output, 0, 3);
    const Value half_step = fixed_point(scale_ * factor, position_bits - 1);
    if (!axis_.align_corners || antialias_) return (2 * i + 1) * half_step;
    return 2 * i * half_step + fixed_point(factor, position_bits - 1);
  }

  Value weight_at(const Value& distance) const {
    if (filter_ == ByteFilter::linear) return maximum(fixed_weight(1) - distance, 0);
    const double a = antialias_ ? -0.5 : -0.75;
    const Value d = minimum(distance, fixed_weight(2));
    return where(d < fixed_weight(1), fixed_polynomial(d, {a + 2, -(a + 3), 0, 1}),
                 fixed_polynomial(d, {a, -5 * a, 8 * a, -4 * a}));
  }

  Call& c_;
  const Axis& axis_;
  ByteFilter filter_;
  bool antialias_;
  Real scale_;
  Real stretch_;
};

/// `weights` / `totals` with `bits` bits after the point. Halves round away from zero.
Value quantized_ratio(const Value& weights, const Value& totals, const Value& bits) {
  const Value twice = ops::apply(Op::shift_left, {abs(weights), bits + 1});
  const Value size = ops::apply(Op::div, {twice + totals, 2 * totals});
  return where(weights < 0, -size, size);
}

/// As many bits after the point, up to 22, as let the largest weight fit an int16.
Value precision_of(Call& c, const Value& weights, const Value& totals) {
  const Value fine = c.store(quantized_ratio(weights, totals, weight_bits));
  const Value largest = reduce_over(c, Op::maximum, fine, Axes::all(fine), DType::int64);
  const Value fits = rounded_shift(largest, weight_bits - 1 - counting(c, 22, 0, 1)) < (1 << 15);
  return sum(c, fits.to(DType::int32), {{0}});
}

Value resample_byte_dim(Call& c, const Value& x, int dim, const ByteTaps& taps) {
  const Value pixels = c.store(taps.pixels().to(DType::int32));
  const Value raw = taps.weights(pixels.to(DType::int64));
  const Value totals = maximum(sum(c, raw, {{1}, true}), 1);
  const Value bits = precision_of(c, raw, totals);
  const Value weights = c.store(quantized_ratio(raw, totals, bits).to(DType::int32));
  const auto weighted = [&](const Index& i, const Index& tap) {
    const Index place = {i[dim], tap[0], 0};
    return x.at(replaced(i, dim, Expr::data(pixels.at(place), x.size(dim)))) * weights.at(place);
  };
  const Value sums = c.reduce(Op::add, replaced(x.shape(), dim, pixels.size(0)), DType::int32,
                              {pixels.size(1)}, weighted);
  return c.store(clamp(rounded_shift(sums, bits), 0, 255).to(DType::uint8));
}

}  // namespace

Value resample_bytes(Call& call, const Resampling& resampling, ByteFilter filter, bool antialias) {
  Value x = resampling.image;
  for (int dim = x.rank() - 1; dim >= 2; --dim) {
    const Axis& axis = resampling.axes[dim - 2];
    if (axis.input == axis.output) continue;
    call.require(less_equal(max(axis.input, axis.output), longest_side),
                 "an image of uint8 may be at most {} pixels long", {longest_side});
    x = resample_byte_dim(call, x, dim, ByteTaps(call, axis, filter, antialias));
  }
  return x;
}

}  // namespace pumice::ops
