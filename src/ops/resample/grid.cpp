// Sampling an image at the points of a grid, and making such grids.

#include "ops/movement/movement.hpp"
#include "ops/resample/resample.hpp"
#include "ops/resample/taps.hpp"

namespace pumice::ops {
namespace {

// In the order of PyTorch's numbers for them.
enum class Interpolation { linear, nearest, cubic };
enum class Padding { zeros, border, reflection };

Term real_of(const Expr& size) { return Term::host_real(Real::of(size)); }
Term round_down(const Term& point) { return apply(Op::floor, Terms{point}); }

/// One dimension of the image.
struct Sampler {
  Expr size;
  Padding padding = Padding::zeros;
  bool align_corners = false;

  /// The pixels that [-1, 1] spans.
  Expr span() const { return align_corners ? size - 1 : size; }
  /// Where -1 lies.
  double edge() const { return align_corners ? 0 : -0.5; }

  Term to_pixels(const Term& coordinate) const {
    return (coordinate + 1.0) * Term::host_real(Real::of(span()) * Real::of(0.5)) + edge();
  }

  /// The point within the image that padding shows at `point`. NaN goes to 0.
  Term padded(Term point) const {
    if (padding == Padding::zeros) return point;
    if (padding == Padding::reflection) {
      Term period = real_of(max(span() * 2, 1));
      Term distance = apply(Op::abs, Terms{point - edge()});
      Term rest = distance - round_down(distance / period) * period;
      point = apply(Op::minimum, Terms{rest, period - rest}) + edge();
    }
    return select(apply(Op::less, Terms{0.0, point}),
                  apply(Op::minimum, Terms{point, real_of(size - 1)}), 0.0);
  }

  Tap tap(const Term& pixel, const Term& weight) const {
    if (padding == Padding::zeros) return zero_padded_tap(pixel, weight, size);
    return {position_of(pixel, size), weight};
  }

  Taps taps(Interpolation mode, const Term& coordinate) const {
    Term point = to_pixels(coordinate);
    // Cubic interpolation pads each neighbour; the others pad the point.
    if (mode != Interpolation::cubic) point = padded(point);
    if (mode == Interpolation::nearest) return {tap(apply(Op::round, Terms{point}), 1.0)};
    Term whole = round_down(point);
    Term fraction = point - whole;
    if (mode == Interpolation::linear)
      return {tap(whole, 1.0 - fraction), tap(whole + 1.0, fraction)};
    Taps result;
    for (const Term& weight : cubic_weights(fraction)) {
      result.push_back(tap(padded(whole + (static_cast<int>(result.size()) - 1)), weight));
    }
    return result;
  }
};

template <class Mode>
Mode mode_of(Call& c, Call::Name name) {
  int64_t number = c.integer(name);
  if (number < 0 || number > 2) fail<FormatError>("there is no {} {}", name, number);
  return static_cast<Mode>(number);
}

Value grid_sample(Call& c) {
  Value x = c.tensor("input");
  Value grid = c.tensor("grid");
  Call::require_rank(x, 4, 5);
  Call::require_rank(grid, x.rank(), x.rank());
  require_float_pixels(x);
  int dims = x.rank() - 2;
  c.require(both(equal(grid.size(0), x.size(0)), equal(grid.size(-1), dims)),
            "{} grids of {} coordinates cannot sample {} images of {} dimensions",
            {grid.size(0), grid.size(-1), x.size(0), dims});
  auto mode = mode_of<Interpolation>(c, "interpolation_mode");
  std::vector<Sampler> samplers;
  for (int d = 2; d < x.rank(); ++d) {
    c.require(less(0, x.size(d)), "dimension {} has no pixel to sample", {d});
    samplers.push_back({x.size(d), mode_of<Padding>(c, "padding_mode"), c.flag("align_corners")});
  }
  Shape shape = inserted(erased(grid.shape(), dims + 1), 1, x.size(1));
  return c.generate(shape, x.dtype(), [&](const Index& index) {
    std::vector<Taps> taps;
    for (int d = 0; d < dims; ++d) {
      // A grid lists x first.
      Term coordinate = grid.at(inserted(erased(index, 1), dims + 1, dims - 1 - d));
      taps.push_back(samplers[d].taps(mode, coordinate));
    }
    return blend(x, {index[0], index[1]}, taps);
  });
}

Value affine_grid(Call& c) {
  Value theta = c.tensor("theta");
  Shape image = c.exprs("size");
  bool align_corners = c.flag("align_corners");
  if (image.size() != 5) require_count("size", image.size(), 4);
  int dims = static_cast<int>(image.size()) - 2;
  theta = expand(c, theta, {image[0], dims, dims + 1});
  return c.generate(
      inserted(erased(image, 1), dims + 1, dims), theta.dtype(), [&](const Index& index) {
        Term sum = theta.at({index[0], index.back(), dims});
        for (int d = 0; d < dims; ++d) {
          const Expr& size = image[d + 2];
          Real step = Real::of(1.0) / Real::of(max(align_corners ? size - 1 : size, 1));
          Term coordinate = Term::index(index[d + 1] * 2 + 1 - size) * Term::host_real(step);
          sum = sum + coordinate * theta.at({index[0], index.back(), dims - 1 - d});
        }
        return sum;
      });
}

}  // namespace

void add_grid(Table& table) {
  table.add("aten.grid_sampler aten.grid_sampler_2d aten.grid_sampler_3d", grid_sample);
  table.add("aten.affine_grid_generator", affine_grid);
}

}  // namespace pumice::ops
