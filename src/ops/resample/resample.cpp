// Nearest, linear and cubic resampling.
//
// Where integer arithmetic gives just what PyTorch's floats give, positions are index expressions:
// nearest is then a plain transfer, and neighbouring outputs share their loads.

#include "ops/resample/resample.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/movement/movement.hpp"
#include "ops/resample/bytes.hpp"
#include "ops/resample/taps.hpp"

namespace pumice::ops {
namespace {

/// Ratios of dynamic sizes are looked for up to this numerator and denominator.
constexpr int64_t largest_in_ratio = 16;

/// A factor whose product with a size is exact, such as 3 or 1.5.
std::optional<Ratio> ratio_of(const Real& factor) {
  std::optional<double> value = factor.constant();
  if (!value || !(*value > 0 && *value < 1 << 20)) return {};
  for (int64_t in = 1; in <= largest_in_ratio; in *= 2) {
    double out = *value * static_cast<double>(in);
    if (out == std::floor(out)) return Ratio{in, static_cast<int64_t>(out)};
  }
  return {};
}

Expr scaled_size(const Expr& size, const Real& factor) {
  if (auto ratio = ratio_of(factor)) return size * ratio->out / ratio->in;
  return max(floor(Real::of(size) * factor), 0);
}

/// The plain overloads' optional factor for dimension `d` of `dims`.
std::optional<Real> named_factor(Call& c, int d, int dims) {
  constexpr std::array names{"scales_d", "scales_h", "scales_w"};
  Call::Name name = dims == 1 ? "scales" : names.at(3 - dims + d);
  if (!c.has(name)) return {};
  Real factor = c.real(name);
  return factor.constant().value_or(1) > 0 ? std::optional(factor) : std::nullopt;
}

/// Whether PyTorch's float32 product picks the same pixels as the exact fraction. It does not for
/// every ratio: 41 * (1 / 41) is less than 1.
bool float_agrees(const Axis& axis, const Ratio& ratio, int half) {
  auto scale = static_cast<float>(static_cast<double>(ratio.in) / ratio.out);
  int64_t count =
      std::min(axis.output.range().max, int64_t{1} << (axis.output.constant() ? 22 : 16));
  for (int64_t i = 0; i < count; ++i) {
    int64_t twice = 2 * i + half;
    auto picked = static_cast<int64_t>(static_cast<float>(twice) * (scale / 2));
    if (picked != twice * ratio.in / (2 * ratio.out)) return false;
  }
  return true;
}

/// floor((i + half / 2) * scale), where `half` is 1 for "nearest-exact" and else 0.
Expr nearest_position(const Axis& axis, const Expr& i, int half) {
  if (auto ratio = axis.ratio(); ratio && float_agrees(axis, *ratio, half)) {
    Expr position = (i * ratio->in + half * ratio->in / 2) / ratio->out;
    return axis.stays_within(*ratio) ? position : min(position, axis.input - 1);
  }
  // One multiplication, so that no FMA or reordering can round it differently from PyTorch.
  Term twice = cast(Term::index(i * 2 + half), DType::float32);
  return position_of(twice * Term::host_real(axis.scale() * Real::of(0.5)), axis.input);
}

/// For small images PyTorch ignores a factor that leaves the size the same or doubled.
Expr with_pytorch_shortcuts(const Axis& axis, const Expr& i, const Expr& small, Expr position) {
  if (!axis.factor) return position;
  std::optional<double> factor = axis.factor->constant();
  for (int times : {1, 2}) {
    if (factor == times) continue;
    if (factor && std::floor(*factor) != times && axis.output != axis.input * times) continue;
    position = choose(both(small, equal(axis.output, axis.input * times)), i / times, position);
  }
  return position;
}

Value nearest(Call& c, int dims, bool exact) {
  Resampling resampling = resampling_of(c, dims);
  Shape shape = resampling.shape();
  Expr small = dims == 2 && !exact ? less_equal(shape[2] + shape[3], 128) : 0;
  return remap(c, resampling.image, shape, [&](Index index) {
    for (int d = 0; d < dims; ++d) {
      Expr i = index[d + 2];
      Expr position = nearest_position(resampling.axes[d], i, exact ? 1 : 0);
      index[d + 2] = with_pytorch_shortcuts(resampling.axes[d], i, small, position);
    }
    return index;
  });
}

/// Where the centre of output pixel `i` lies, with the input's centres at whole numbers.
Term source_point(const Axis& axis, const Real& scale, const Expr& i) {
  Term pixel = cast(Term::index(i), DType::float32);
  if (axis.align_corners) return pixel * Term::host_real(scale);
  return (pixel + 0.5) * Term::host_real(scale) - 0.5;
}

/// The pixel at or before a point, and how far past it the point lies.
struct SourcePixel {
  /// Of the pixel so many further on, clamped into the input.
  std::function<Expr(int)> position;
  Term fraction;
};

SourcePixel locate(const Axis& axis, const Real& scale, const Expr& i) {
  std::optional<Ratio> ratio = axis.ratio();
  if (ratio && std::has_single_bit(static_cast<uint64_t>(ratio->out)) &&
      axis.stays_within(*ratio)) {
    // In fixed point, with `unit` for one pixel. It is one pixel too far, so as not to be negative.
    int64_t unit = ratio->out * 2;
    Expr point = (i * 2 + 1) * ratio->in + ratio->out;
    auto position = [next = point / unit, size = axis.input](int offset) {
      Expr pixel = next + (offset - 1);
      return offset > 0 ? min(pixel, size - 1) : max(pixel, 0);
    };
    return {position,
            cast(Term::index(point % unit), DType::float32) * (1 / static_cast<double>(unit))};
  }
  Term point = source_point(axis, scale, i);
  Term whole = apply(Op::floor, Terms{point});
  return {[whole, size = axis.input](int offset) { return position_of(whole + offset, size); },
          point - whole};
}

Taps linear_taps(const Axis& axis, const Expr& i) {
  Expr same = equal(axis.input, axis.output);
  if (proven(same)) return {{i}};
  // A dimension that keeps its size is copied, whatever the factor.
  Real scale = axis.scale() * Real::of(negate(same)) + Real::of(same);
  SourcePixel source = locate(axis, scale, i);
  return {{source.position(0), 1.0 - source.fraction}, {source.position(1), source.fraction}};
}

Taps cubic_taps(const Axis& axis, const Expr& i) {
  SourcePixel source = locate(axis, axis.scale(), i);
  Taps taps;
  for (const Term& weight : cubic_weights(source.fraction)) {
    taps.push_back({source.position(static_cast<int>(taps.size()) - 1), weight});
  }
  return taps;
}

Value interpolate(Call& c, int dims, Taps (*taps_of)(const Axis&, const Expr&)) {
  Resampling resampling = resampling_of(c, dims);
  if (resampling.image.dtype() == DType::uint8 && dims == 2) {
    const ByteFilter filter = taps_of == cubic_taps ? ByteFilter::cubic : ByteFilter::linear;
    return resample_bytes(c, resampling, filter, false);
  }
  require_float_pixels(resampling.image);
  return c.generate(resampling.shape(), resampling.image.dtype(), [&](const Index& index) {
    std::vector<Taps> taps;
    for (int d = 0; d < dims; ++d) taps.push_back(taps_of(resampling.axes[d], index[d + 2]));
    return blend(resampling.image, {index[0], index[1]}, taps);
  });
}

}  // namespace

Real Axis::exact_scale() const {
  if (align_corners) return Real::of((input - 1) * less(1, output)) / Real::of(max(output - 1, 1));
  return factor ? Real::of(1.0) / *factor : Real::of(input) / Real::of(output);
}

std::optional<Ratio> Axis::ratio() const {
  if (align_corners) return {};
  if (factor) return ratio_of(*factor);
  if (auto from = input.constant(), to = output.constant(); from && to) {
    int64_t common = std::gcd(*from, *to);
    if (*from / common >= (int64_t{1} << 29) / *to) return {};
    return Ratio{*from / common, *to / common};
  }
  for (int64_t in = 1; in <= largest_in_ratio; ++in) {
    for (int64_t out = 1; out <= largest_in_ratio; ++out) {
      if (input * out == output * in) return Ratio{in, out};
    }
  }
  return {};
}

bool Axis::stays_within(const Ratio& ratio) const {
  return proven(less_equal(output, input * ratio.out / ratio.in));
}

Shape Resampling::shape() const {
  Shape shape{image.size(0), image.size(1)};
  for (const Axis& axis : axes) shape.push_back(axis.output);
  return shape;
}

Resampling resampling_of(Call& call, int dims) {
  Resampling resampling{call.tensor(call.has("input") ? "input" : "self"), {}};
  Call::require_rank(resampling.image, dims + 2, dims + 2);
  bool by_factor = call.has("scale_factors");
  std::vector<Real> factors = by_factor ? call.reals("scale_factors") : std::vector<Real>{};
  Shape sizes = by_factor ? Shape{} : call.exprs("output_size");
  require_count(by_factor ? "scale_factors" : "output_size", factors.size() + sizes.size(), dims);
  for (int d = 0; d < dims; ++d) {
    Expr size = resampling.image.size(d + 2);
    Axis axis{size, by_factor ? scaled_size(size, factors[d]) : sizes[d],
              by_factor ? factors[d] : named_factor(call, d, dims),
              call.flag("align_corners", false)};
    call.require(both(less(0, axis.input), less(0, axis.output)), "cannot resample size {} to {}",
                 {axis.input, axis.output});
    resampling.axes.push_back(axis);
  }
  return resampling;
}

void require_float_pixels(const Value& image) {
  if (is_float(image.dtype())) return;
  fail<UnsupportedError>("it cannot interpolate {}; convert the image to floats first",
                         name_of(image.dtype()));
}

void add_resample(Table& table) {
  constexpr std::array linear{"linear", "bilinear", "trilinear"};
  for (int dims = 1; dims <= 3; ++dims) {
    table.add(fmt::format("aten.upsample_nearest{}d.default|vec", dims),
              [dims](Call& c) { return nearest(c, dims, false); });
    table.add(fmt::format("aten._upsample_nearest_exact{}d.default|vec", dims),
              [dims](Call& c) { return nearest(c, dims, true); });
    table.add(fmt::format("aten.upsample_{}{}d.default|vec", linear.at(dims - 1), dims),
              [dims](Call& c) { return interpolate(c, dims, linear_taps); });
  }
  table.add("aten.upsample_bicubic2d.default|vec",
            [](Call& c) { return interpolate(c, 2, cubic_taps); });
}

}  // namespace pumice::ops
