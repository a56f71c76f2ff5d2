// torchvision's deformable convolution: an im2col matrix of interpolated pixels, then a matmul.

#include <array>

#include "ops/movement/movement.hpp"
#include "ops/resample/taps.hpp"

namespace pumice::ops {
namespace {

/// The kernel's path along the height or the width.
struct DeformedAxis {
  Expr input;
  Expr kernel;
  int64_t stride;
  Expr padding;
  int64_t dilation;

  static DeformedAxis of(Call& c, const Expr& input, const Expr& kernel, char letter) {
    const auto name = [&](const char* stem) { return fmt::format("{}_{}", stem, letter); };
    const DeformedAxis axis = {input, kernel, c.integer(name("stride")), c.expr(name("pad")),
                               c.integer(name("dilation"))};
    if (axis.stride < 1 || axis.dilation < 1) fail<FormatError>("a stride or dilation is below 1");
    c.require(both(less(0, input), less(0, axis.output())), "size {} is too small for the kernel",
              {input});
    return axis;
  }

  Expr output() const { return (input + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1; }

  /// The two pixels around tap `k` of output `i`, once `offset` has moved it.
  Taps taps(const Expr& i, const Expr& k, const Term& offset) const {
    const Term point = Term::index(i * stride - padding + k * dilation) + offset;
    const Term whole = apply(Op::floor, Terms{point});
    return {zero_padded_tap(whole, 1.0 - (point - whole), input),
            zero_padded_tap(whole + 1.0, point - whole, input)};
  }
};

int64_t group_count(Call& c, Call::Name name, const Expr& channels) {
  const int64_t groups = c.integer(name);
  if (groups < 1) fail<FormatError>("'{}' cannot be {}", name, groups);
  c.require(equal(channels % groups, 0), "{} channels make no {} groups", {channels, groups});
  return groups;
}

/// The argument `name`, which has `count` channels at each position of the output.
Value per_position(Call& c, Call::Name name, const Shape& output, const Expr& count) {
  const Value x = c.tensor(name);
  Call::require_rank(x, 4, 4);
  const Shape expected = replaced(output, 1, count);
  for (int d = 0; d < 4; ++d) {
    c.require(equal(x.size(d), expected[d]),
              fmt::format("'{}' has size {{}}, but needs {{}}", name), {x.size(d), expected[d]});
  }
  return x;
}

/// [image, row, column, kernel row, kernel column, channel]
Value deformed_patches(Call& c, const Value& x, const Shape& output, const DeformedAxis& rows,
                       const DeformedAxis& columns) {
  const int64_t groups = group_count(c, "offset_groups", x.size(1));
  const Expr taps = groups * rows.kernel * columns.kernel;
  const Value offset = per_position(c, "offset", output, 2 * taps);
  c.ignore({"mask"});
  const std::optional<Value> mask =
      c.flag("use_mask") ? std::optional(per_position(c, "mask", output, taps)) : std::nullopt;
  const Shape shape = {output[0], output[2], output[3], rows.kernel, columns.kernel, x.size(1)};
  return c.store(c.generate(shape, DType::float32, [&](const Index& i) {
    const Expr tap = (i[5] / (x.size(1) / groups) * rows.kernel + i[3]) * columns.kernel + i[4];
    const auto at = [&](const Value& map, const Expr& k) { return map.at({i[0], k, i[1], i[2]}); };
    const std::array around = {rows.taps(i[1], i[3], at(offset, 2 * tap)),
                               columns.taps(i[2], i[4], at(offset, 2 * tap + 1))};
    return blend(x, {i[0], i[5]}, around) * (mask ? at(*mask, tap) : 1.0);
  }));
}

Value deform_conv2d(Call& c) {
  const Value x = c.tensor("input");
  const Value weight = c.tensor("weight");
  const Value bias = c.tensor("bias");
  Call::require_rank(x, 4, 4);
  Call::require_rank(weight, 4, 4);
  Call::require_rank(bias, 1, 1);
  const int64_t groups = group_count(c, "groups", weight.size(0));
  c.require(both(equal(weight.size(1) * groups, x.size(1)), equal(bias.size(0), weight.size(0))),
            "the channels of the input, the weight and the bias do not match");
  const DeformedAxis rows = DeformedAxis::of(c, x.size(2), weight.size(2), 'h');
  const DeformedAxis columns = DeformedAxis::of(c, x.size(3), weight.size(3), 'w');
  const Shape output = {x.size(0), weight.size(0), rows.output(), columns.output()};
  const Value patches = deformed_patches(c, x, output, rows, columns);

  const Expr filters = weight.size(0) / groups;
  const auto filter = [&](const Index& i) { return i[1] * filters + i[2]; };
  const Value grouped = c.matmul(
      {output[0], groups, filters, output[2], output[3]}, x.dtype(),
      {rows.kernel, columns.kernel, weight.size(1)},
      [&](const Index& i, const Index& k) {
        return patches.at({i[0], i[3], i[4], k[0], k[1], i[1] * weight.size(1) + k[2]});
      },
      [&](const Index& i, const Index& k) { return weight.at({filter(i), k[2], k[0], k[1]}); },
      [&](const Term& sum, const Index& i) { return sum + bias.at({filter(i)}); });
  return reshape(grouped, output);
}

}  // namespace

void add_deform(Table& table) { table.add("torchvision.deform_conv2d", deform_conv2d); }

}  // namespace pumice::ops
