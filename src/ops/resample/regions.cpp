// torchvision's pooling over regions of interest. How many pixels a bin covers depends on its box,
// so each is a reduction that stops after as many steps as its own bin needs.

#include <array>
#include <cmath>

#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/resample/taps.hpp"

namespace pumice::ops {
namespace {

/// The arguments that both operators have.
struct Regions {
  Value image;
  /// Each row is the number of an image, then x1, y1, x2 and y2.
  Value boxes;
  Real scale;
  /// Of the result: [box, channel, row, column].
  Shape shape;

  static Regions of(Call& c) {
    const Value image = c.tensor("input");
    const Value boxes = c.tensor("rois").as(DType::float32);
    Call::require_rank(image, 4, 4);
    Call::require_rank(boxes, 2, 2);
    if (!is_float(image.dtype())) fail<UnsupportedError>("it needs an image of floats");
    c.require(equal(boxes.size(1), 5), "a box has {} numbers, and not 5", {boxes.size(1)});
    c.require(either(equal(boxes.size(0), 0), less(0, numel(erased(image.shape(), 1)))),
              "the image is empty");
    return {image,
            boxes,
            c.real("spatial_scale"),
            {boxes.size(0), image.size(1), c.expr("pooled_height"), c.expr("pooled_width")}};
  }

  /// The first or second corner along dimension 2 or 3 of the image, in its pixels: [box, 1].
  Value corner(int which, int dim) const {
    return read(slice_view(boxes.shape(), 1, 4 + 2 * which - dim, 1), boxes) * scale;
  }

  /// 0, 1, 2, ... for the bins along that dimension.
  Value bins(Call& c, int dim) const {
    return c.generate({shape[dim]}, DType::float32,
                      [](const Index& i) { return Term::index(i[0]); });
  }

  /// For each box, as int32.
  Value images(Call& c) const {
    const Value number = read(select_view(boxes.shape(), 1, 0), boxes);
    return c.store(unless_fault(c, number.to(DType::int32),
                                ~((number > -1) & (number < image.size(0))),
                                "a box names an image that the batch does not have"));
  }
};

/// The steps that each bin takes along one dimension. Its tensors are [box, bin].
struct Steps {
  /// An int32.
  Value count;
  /// No bin takes more.
  Expr most;
};

/// From an index of the result, and the numbers of a step along its rows and along its columns.
using RegionElement = std::function<Term(const Index&, const Term&, const Term&)>;

Value reduce_bins(Call& c, Op combine, const Shape& shape, const Steps& rows, const Steps& columns,
                  const RegionElement& element) {
  // With the channels last, the components of a quad share their bin and all its arithmetic.
  const Shape padded = {shape[0], shape[2], shape[3], round_up(shape[1], 4)};
  const Index own = variables(padded);
  const Expr channel = padded[3] == shape[1] ? own[3] : min(own[3], shape[1] - 1);
  const Index i = {own[0], channel, own[1], own[2]};
  const Expr most = rows.most * columns.most;
  const Term step = Term::index(Expr::index(static_cast<int>(shape.size()), most));
  const Term width = columns.count.at({i[0], i[3]});
  const Term count = rows.count.at({i[0], i[2]}) * width;
  const Term row = step / apply(Op::maximum, Terms{width, 1});
  const Term value = element(i, row, step - row * width);
  if (numel(shape) == 0) return c.full(shape, value.type(), 0);
  const Term counted =
      select(apply(Op::less, Terms{step, count}), value, identity_of(combine, value.type()));
  const Value bins = c.add({.kind = Kind::reduce,
                            .shape = padded,
                            .dtype = value.type(),
                            .inner = {most},
                            .operands = {{Role::element, counted}, {Role::step_limit, count}},
                            .body = Term::result(value.type()),
                            .combine = combine});
  return remap(c, bins, shape, [](const Index& j) { return Index{j[0], j[2], j[3], j[1]}; });
}

/// Where `roi_align` samples along one dimension.
class SampleGrid {
 public:
  SampleGrid(Call& c, const Regions& regions, int dim)
      : size_(regions.image.size(dim)), ratio_(c.integer("sampling_ratio")) {
    const bool aligned = c.flag("aligned");
    const Value start = regions.corner(0, dim) - (aligned ? 0.5 : 0.0);
    const Value span = regions.corner(1, dim) - (aligned ? 0.5 : 0.0) - start;
    const Value length = aligned ? span : maximum(span, 1);
    const Value bin = length / regions.shape[dim];
    const Value origin = start + regions.bins(c, dim) * bin;
    // This is ceil(bin), even where a device's division overshoots a whole number.
    const Value adaptive = round(bin) + (length > round(bin) * regions.shape[dim]);
    const Value samples = ratio_ > 0 ? Value(ratio_).to(DType::float32) : adaptive;
    // Samples are about a pixel apart unless their number is fixed. Those that a box has far
    // outside the image are 0, and are skipped, so that a huge box costs no more than the image.
    most_ = ratio_ > 0 ? Expr(ratio_) : size_ + 8;
    const Value before = floor((-1 - origin) * samples / bin - 1);
    const Value first = ratio_ > 0 ? Value(0) : where(before > 0, before, 0);
    const Value left = samples - first;
    Values facts = {origin, bin, samples, first, where(left > 0, minimum(left, most_), 0)};
    for (Value& fact : facts) fact = expand(c, fact.to(DType::float32), origin.shape());
    facts_ = c.store(stack(c, facts, 2));
  }

  Steps steps() const {
    return {read(select_view(facts_.shape(), 2, static_cast<int>(Fact::count)), facts_)
                .to(DType::int32),
            most_};
  }

  /// How many the bin has, with those that are skipped.
  Term sample_count(const Expr& box, const Expr& place) const {
    return fact_at(box, place, Fact::samples);
  }

  Taps taps(const Expr& box, const Expr& place, const Term& step) const {
    const auto fact = [&](Fact which) { return fact_at(box, place, which); };
    const Term point = fact(Fact::origin) +
                       (fact(Fact::first) + step + 0.5) * fact(Fact::bin) / fact(Fact::samples);
    const Term size = Term::host_real(Real::of(size_));
    const Term near = apply(Op::bit_and, Terms{apply(Op::less_equal, Terms{-1.0, point}),
                                               apply(Op::less_equal, Terms{point, size})});
    const Term inside =
        apply(Op::minimum, Terms{apply(Op::maximum, Terms{point, 0.0}), size - 1.0});
    const Term kept = select(near, inside, 0.0);
    const Term whole = apply(Op::floor, Terms{kept});
    return {{position_of(whole, size_), 1.0 - (kept - whole), near},
            {position_of(whole + 1.0, size_), kept - whole, near}};
  }

 private:
  enum class Fact { origin, bin, samples, first, count };

  Term fact_at(const Expr& box, const Expr& place, Fact which) const {
    return facts_.at({box, place, static_cast<int>(which)});
  }

  Expr size_;
  int64_t ratio_;
  Expr most_;
  /// [box, bin, Fact], in one tensor to spare bindings.
  Value facts_ = 0;
};

Value roi_align(Call& c) {
  const Regions regions = Regions::of(c);
  const SampleGrid rows(c, regions, 2);
  const SampleGrid columns(c, regions, 3);
  const Value images = regions.images(c);
  const auto sample = [&](const Index& i, const Term& row, const Term& column) {
    const std::array taps = {rows.taps(i[0], i[2], row), columns.taps(i[0], i[3], column)};
    const Expr image = Expr::data(images.at({i[0]}), regions.image.size(0));
    const Term count = rows.sample_count(i[0], i[2]) * columns.sample_count(i[0], i[3]);
    return blend(regions.image, {image, i[1]}, taps) / count;
  };
  return reduce_bins(c, Op::add, regions.shape, rows.steps(), columns.steps(), sample)
      .as(regions.image.dtype());
}

/// A whole `length` over `count`, correctly rounded, which a device's division need not be.
Value exact_quotient(const Value& length, const Expr& count) {
  constexpr int fraction_bits = 38;
  const Value whole = minimum(length, 0x1p24).to(DType::int64);
  const Value dividend = ops::apply(Op::shift_left, {whole, fraction_bits});
  const Value quotient = ops::apply(Op::div, {dividend, count});
  return (quotient | (quotient * count != dividend)) * std::ldexp(1.0, -fraction_bits);
}

/// The whole pixels that each bin of `roi_pool` covers along one dimension.
struct PixelRange {
  Value first;
  Steps steps;

  static PixelRange of(Call& c, const Regions& regions, int dim) {
    // As C's round, which takes halves away from zero.
    const auto rounded = [](const Value& x) { return trunc(x) + trunc(2 * (x - trunc(x))); };
    const Expr size = regions.image.size(dim);
    const Value start = rounded(regions.corner(0, dim));
    // Its last bit decides on which side of a pixel the edge of a bin falls.
    const Value length = maximum(rounded(regions.corner(1, dim)) - start + 1, 1);
    const Value bin = c.store(exact_quotient(length, regions.shape[dim]));
    const auto edge = [&](const Value& x) {
      return where(x + start > 0, minimum(x + start, size), 0).to(DType::int32);
    };
    const Value first = edge(floor(regions.bins(c, dim) * bin));
    const Value end = edge(ceil((regions.bins(c, dim) + 1) * bin));
    return {c.store(first), {c.store(maximum(end - first, 0)), size}};
  }
};

/// The maximum of each bin, and its position in the image's plane. An empty bin gives 0 and -1.
Values roi_pool(Call& c) {
  const Regions regions = Regions::of(c);
  const Value& x = regions.image;
  const PixelRange rows = PixelRange::of(c, regions, 2);
  const PixelRange columns = PixelRange::of(c, regions, 3);
  const Value images = regions.images(c);
  const auto place = [&](const Index& i, const Term& row, const Term& column) {
    return Index{Expr::data(images.at({i[0]}), x.size(0)), i[1],
                 Expr::data(rows.first.at({i[0], i[2]}) + row, x.size(2)),
                 Expr::data(columns.first.at({i[0], i[3]}) + column, x.size(3))};
  };
  // torchvision starts from the lowest finite float, and NaN never beats that.
  const double lowest = -largest_finite(DType::float32);
  const Value maxima =
      reduce_bins(c, Op::maximum, regions.shape, rows.steps, columns.steps,
                  [&](const Index& i, const Term& row, const Term& column) {
                    const Term pixel = x.at(place(i, row, column));
                    return select(apply(Op::less, Terms{lowest, pixel}), pixel, lowest);
                  });
  const Value values = where(maxima == -infinity, 0, maxima).as(x.dtype());
  if (!c.wants(1)) return {values};

  c.keep_digits();
  constexpr int none = std::numeric_limits<int32_t>::max();
  const Value positions =
      reduce_bins(c, Op::minimum, regions.shape, rows.steps, columns.steps,
                  [&](const Index& i, const Term& row, const Term& column) {
                    const Index at = place(i, row, column);
                    return select(apply(Op::equal, Terms{x.at(at), maxima.at(i)}),
                                  Term::index(at[2] * x.size(3) + at[3]), none);
                  });
  return {values, where(positions == none, -1, positions)};
}

}  // namespace

void add_regions(Table& table) {
  table.add("torchvision.roi_align", roi_align);
  table.add("torchvision.roi_pool", roi_pool);
}

}  // namespace pumice::ops
