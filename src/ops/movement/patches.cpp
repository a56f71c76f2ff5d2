// Images to columns of sliding patches, and back.

#include <array>

#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// How patches slide along one side of an image.
struct Slide {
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

std::array<Slide, 2> slides_over(Call& c, const Shape& image) {
  std::array<Slide, 2> slides;
  for (int d = 0; d < 2; ++d) {
    Slide& slide = slides[d];
    slide = {image[d], pair_of(c, "kernel_size")[d], pair_of(c, "dilation")[d],
             pair_of(c, "padding")[d], pair_of(c, "stride")[d]};
    c.require(less(0, min(slide.kernel, min(slide.dilation, slide.stride))),
              "kernel size, dilation and stride must be positive");
    c.require(less(0, slide.count()), "a kernel of {} does not fit size {}",
              {slide.kernel, slide.size});
  }
  return slides;
}

/// `list` with its last `count` entries replaced by `tail`.
Shape with_tail(Shape list, size_t count, const Shape& tail) {
  list.resize(list.size() - count);
  list.insert(list.end(), tail.begin(), tail.end());
  return list;
}

Value image_to_columns(Call& c) {
  Value x = c.tensor("self");
  Call::require_rank(x, 3, 4);
  std::array<Slide, 2> slides = slides_over(c, {x.size(-2), x.size(-1)});
  Shape patch{x.size(-3), slides[0].kernel, slides[1].kernel};
  Shape grid{slides[0].count(), slides[1].count()};
  Shape shape = with_tail(x.shape(), 3, {numel(patch), numel(grid)});
  return c.generate(shape, x.dtype(), [&](const Index& index) {
    Index source = unflatten(index[shape.size() - 2], patch);
    Index place = unflatten(index.back(), grid);
    Expr inside = 1;
    for (int d = 0; d < 2; ++d) {
      const Slide& slide = slides[d];
      source[d + 1] = place[d] * slide.stride + source[d + 1] * slide.dilation - slide.padding;
      if (slide.padding != 0) inside = both(inside, within(source[d + 1], slide.size));
    }
    return guard(inside, x.at(with_tail(index, 2, source)), cast(0, x.dtype()));
  });
}

/// Each pixel sums, over the kernel's taps, the patch that has it at that tap.
Value columns_to_image(Call& c) {
  Value x = c.tensor("self");
  Call::require_rank(x, 2, 3);
  Shape image = pair_of(c, "output_size");
  std::array<Slide, 2> slides = slides_over(c, image);
  Shape kernel{slides[0].kernel, slides[1].kernel};
  Shape grid{slides[0].count(), slides[1].count()};
  c.require(both(equal(x.size(-2) % numel(kernel), 0), equal(x.size(-1), numel(grid))),
            "{} by {} columns are not {} patches of {} pixels",
            {x.size(-2), x.size(-1), numel(grid), numel(kernel)});
  Shape shape = with_tail(x.shape(), 2, {x.size(-2) / numel(kernel), image[0], image[1]});
  Op fold = x.dtype() == DType::boolean ? Op::maximum : Op::add;
  return c.reduce(fold, shape, x.dtype(), kernel, [&](const Index& index, const Index& tap) {
    auto at = index.end() - 3;
    Index place;
    Expr inside = 1;
    for (int d = 0; d < 2; ++d) {
      const Slide& slide = slides[d];
      Expr corner = at[d + 1] + slide.padding - tap[d] * slide.dilation;
      inside = both(inside, both(within(corner, grid[d] * slide.stride),
                                 equal(max(corner, 0) % slide.stride, 0)));
      place.push_back(corner / slide.stride);
    }
    Index source{at[0] * numel(kernel) + flatten(tap, kernel), flatten(place, grid)};
    return guard(inside, x.at(with_tail(index, 3, source)), cast(0, x.dtype()));
  });
}

}  // namespace

void add_patches(Table& table) {
  table.add("aten.im2col", image_to_columns);
  table.add("aten.col2im", columns_to_image);
}

}  // namespace pumice::ops
