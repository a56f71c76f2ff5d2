// im2col and col2im as operators of their own. A convolution needs neither.

#include <array>

#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// How patches slide along one side of an image.
struct PatchAxis {
  Expr size;
  Expr kernel;
  Expr dilation;
  Expr padding;
  Expr stride;

  Expr count() const { return (size + padding * 2 - dilation * (kernel - 1) - 1) / stride + 1; }
};

/// A pair of numbers, which one number may stand for.
Shape pair_of(Call& c, Call::Name name) {
  Shape pair = c.exprs(name);
  if (pair.size() == 1) pair.push_back(pair[0]);
  require_count(name, pair.size(), 2);
  return pair;
}

std::array<PatchAxis, 2> patch_axes(Call& c, const Shape& image) {
  std::array<PatchAxis, 2> axes;
  for (int d = 0; d < 2; ++d) {
    PatchAxis& axis = axes[d];
    axis = {image[d], pair_of(c, "kernel_size")[d], pair_of(c, "dilation")[d],
            pair_of(c, "padding")[d], pair_of(c, "stride")[d]};
    c.require(less(0, min(axis.kernel, min(axis.dilation, axis.stride))),
              "kernel size, dilation and stride must be positive");
    c.require(less(0, axis.count()), "a kernel of {} does not fit size {}",
              {axis.kernel, axis.size});
  }
  return axes;
}

/// `list` with its last `count` entries replaced by `tail`.
Shape with_tail(Shape list, size_t count, const Shape& tail) {
  list.resize(list.size() - count);
  list.insert(list.end(), tail.begin(), tail.end());
  return list;
}

Value im2col(Call& c) {
  Value x = c.tensor("self");
  Call::require_rank(x, 3, 4);
  std::array<PatchAxis, 2> axes = patch_axes(c, {x.size(-2), x.size(-1)});
  Shape patch{x.size(-3), axes[0].kernel, axes[1].kernel};
  Shape grid{axes[0].count(), axes[1].count()};
  Shape shape = with_tail(x.shape(), 3, {numel(patch), numel(grid)});
  return c.generate(shape, x.dtype(), [&](const Index& index) {
    Index source = unflatten(index[shape.size() - 2], patch);
    Index place = unflatten(index.back(), grid);
    Expr inside = 1;
    for (int d = 0; d < 2; ++d) {
      const PatchAxis& axis = axes[d];
      source[d + 1] = place[d] * axis.stride + source[d + 1] * axis.dilation - axis.padding;
      if (axis.padding != 0) inside = both(inside, within(source[d + 1], axis.size));
    }
    return guard(inside, x.at(with_tail(index, 2, source)), cast(0, x.dtype()));
  });
}

/// Each pixel sums, over the kernel's taps, the patch that has it at that tap.
Value col2im(Call& c) {
  Value x = c.tensor("self");
  Call::require_rank(x, 2, 3);
  Shape image = pair_of(c, "output_size");
  std::array<PatchAxis, 2> axes = patch_axes(c, image);
  Shape kernel{axes[0].kernel, axes[1].kernel};
  Shape grid{axes[0].count(), axes[1].count()};
  c.require(both(equal(x.size(-2) % numel(kernel), 0), equal(x.size(-1), numel(grid))),
            "{} by {} columns are not {} patches of {} pixels",
            {x.size(-2), x.size(-1), numel(grid), numel(kernel)});
  Shape shape = with_tail(x.shape(), 2, {x.size(-2) / numel(kernel), image[0], image[1]});
  Op combine = x.dtype() == DType::boolean ? Op::maximum : Op::add;
  return c.reduce(combine, shape, x.dtype(), kernel, [&](const Index& index, const Index& tap) {
    auto at = index.end() - 3;
    Index place;
    Expr inside = 1;
    for (int d = 0; d < 2; ++d) {
      const PatchAxis& axis = axes[d];
      Expr corner = at[d + 1] + axis.padding - tap[d] * axis.dilation;
      inside = both(inside, both(within(corner, grid[d] * axis.stride),
                                 equal(max(corner, 0) % axis.stride, 0)));
      place.push_back(corner / axis.stride);
    }
    Index source{at[0] * numel(kernel) + flatten(tap, kernel), flatten(place, grid)};
    return guard(inside, x.at(with_tail(index, 3, source)), cast(0, x.dtype()));
  });
}

}  // namespace

void add_im2col(Table& table) {
  table.add("aten.im2col", im2col);
  table.add("aten.col2im", col2im);
}

}  // namespace pumice::ops
