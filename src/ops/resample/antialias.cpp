// Antialiased resampling: a filter that widens with the reduction, one dimension after the other.

#include <numbers>

#include "ops/movement/movement.hpp"
#include "ops/resample/bytes.hpp"
#include "ops/resample/resample.hpp"
#include "ops/resample/taps.hpp"

namespace pumice::ops {
namespace {

struct Filter {
  double radius = 1;
  /// For distances from 0 up to the radius.
  Term (*weight)(const Term& distance) = nullptr;
  /// Its counterpart for uint8, if it has one.
  std::optional<ByteFilter> for_bytes;
};

Term below(const Term& value, double limit) { return apply(Op::less, Terms{value, limit}); }

Term is_zero(const Term& value) { return apply(Op::equal, Terms{value, 0.0}); }

Term triangle(const Term& distance) { return 1.0 - distance; }

Term cubic(const Term& distance) {
  return select(below(distance, 1), cubic_near(distance, -0.5), cubic_far(distance, -0.5));
}

Term lanczos(const Term& distance) {
  auto sinc = [](const Term& angle) {
    return select(below(angle, 1e-4), 1.0, apply(Op::sin, Terms{angle}) / angle);
  };
  return sinc(distance * std::numbers::pi) * sinc(distance * (std::numbers::pi / 3));
}

/// The input pixels that each output pixel draws on.
class Window {
 public:
  Window(const Axis& axis, const Filter& filter) : filter_(filter), size_(axis.input) {
    // A dimension that keeps its size is copied, whatever the factor.
    Expr same = equal(axis.input, axis.output);
    scale_ = axis.scale() * Real::of(negate(same)) + Real::of(same);
    Expr shrinks = less(Real::of(1.0), scale_);
    stretch_ = scale_ * Real::of(shrinks) + Real::of(negate(shrinks));
  }

  Expr length() const { return clamp(ceil(support()) * 2 + 1, 1, size_); }

  Expr position(const Expr& i, const Expr& tap) const { return position_of(pixel(i, tap), size_); }

  /// Before normalising.
  Term weight(const Expr& i, const Expr& tap) const {
    Term at = pixel(i, tap);
    Term shrink = Term::host_real(Real::of(1.0) / stretch_);
    Term distance = apply(Op::abs, Terms{(at - centre(i) + 0.5) * shrink});
    Term in_image = apply(Op::less, Terms{at, Term::host_real(Real::of(size_))});
    Term counts = apply(Op::bit_and, Terms{in_image, below(distance, filter_.radius)});
    return select(counts, filter_.weight(distance), 0.0);
  }

 private:
  Real support() const { return stretch_ * Real::of(filter_.radius); }

  Term centre(const Expr& i) const {
    return (cast(Term::index(i), DType::float32) + 0.5) * Term::host_real(scale_);
  }

  Term pixel(const Expr& i, const Expr& tap) const {
    Term first = apply(Op::floor, Terms{centre(i) - Term::host_real(support()) + 0.5});
    return apply(Op::maximum, Terms{first, 0.0}) + Term::index(tap);
  }

  Filter filter_;
  Expr size_;
  Real scale_;
  Real stretch_;
};

Value filter_dim(Call& c, const Value& x, int dim, const Axis& axis, const Filter& filter) {
  if (axis.input == axis.output) return x;
  Window window(axis, filter);
  Value weights =
      c.store(c.generate({axis.output, window.length()}, DType::float32,
                         [&](const Index& index) { return window.weight(index[0], index[1]); }));
  Value totals = c.reduce(
      Op::add, {axis.output}, DType::float32, {window.length()},
      [&](const Index& index, const Index& tap) { return weights.at({index[0], tap[0]}); });
  auto weighted = [&](const Index& index, const Index& tap) {
    Term weight = weights.at({index[dim], tap[0]});
    Term pixel = x.at(replaced(index, dim, window.position(index[dim], tap[0])));
    // An infinity beyond the filter's reach must not make a NaN.
    return select(is_zero(weight), 0.0, pixel * weight);
  };
  auto normalised = [&](const Term& sum, const Index& index) {
    Term total = totals.at({index[dim]});
    return select(is_zero(total), sum, sum / total);
  };
  return c.reduce(Op::add, replaced(x.shape(), dim, axis.output), x.dtype(), {window.length()},
                  weighted, normalised);
}

Value antialias(Call& c, const Filter& filter) {
  Resampling resampling = resampling_of(c, 2);
  if (resampling.image.dtype() == DType::uint8 && filter.for_bytes) {
    return resample_bytes(c, resampling, *filter.for_bytes, true);
  }
  require_float_pixels(resampling.image);
  // The first pass has the most to read. Down the columns, it reads whole quads.
  return filter_dim(c, filter_dim(c, resampling.image, 2, resampling.axes[0], filter), 3,
                    resampling.axes[1], filter);
}

}  // namespace

void add_antialias(Table& table) {
  table.add("aten._upsample_bilinear2d_aa.default|vec",
            [](Call& c) { return antialias(c, {1, triangle, ByteFilter::linear}); });
  table.add("aten._upsample_bicubic2d_aa.default|vec",
            [](Call& c) { return antialias(c, {2, cubic, ByteFilter::cubic}); });
  table.add("aten._upsample_lanczos2d_aa.default|vec",
            [](Call& c) { return antialias(c, {3, lanczos}); });
}

}  // namespace pumice::ops
