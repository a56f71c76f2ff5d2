// torch.fft: its arguments, and transforms of several dimensions.

#include "ops/complex/algebra.hpp"
#include "ops/complex/dft.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// Which side of the transform is real. The other then has half a spectrum along the last
/// dimension.
enum class RealSide { none, input, output };

/// In the order of ATen's `normalization`.
enum class Scaling { none, by_root, by_length };

struct Transform {
  RealSide real_side;
  Direction direction;
  Scaling scaling = Scaling::none;
  std::vector<int> dims;
  /// Of the signal, along each of `dims`.
  Shape lengths;
};

/// Cut short or padded with zeros.
Complex with_length(Call& c, const Complex& z, int dim, const Expr& length) {
  return each_part(z, [&](const Value& x) {
    return c.generate(replaced(x.shape(), dim, length), x.dtype(), [&](const Index& i) {
      return guard(less(i[dim], x.size(dim)), x.at(i), 0.0);
    });
  });
}

Results run_transform(Call& c, Complex z, const Transform& t) {
  z.real = floating(z.real);
  if (size_of(z.real.dtype()) < 4) fail<UnsupportedError>("it does not transform halves");
  if (t.real_side != RealSide::none && t.dims.empty()) fail<FormatError>("it needs a dimension");
  if (t.real_side == RealSide::input && !is_real(z)) fail<FormatError>("it needs a real tensor");
  const size_t whole = t.dims.size() - (t.real_side == RealSide::none ? 0 : 1);
  for (size_t d = 0; d < t.dims.size(); ++d) {
    const bool is_half = d == whole && t.real_side == RealSide::output;
    c.require(less(0, t.lengths[d]), "a transform cannot have the length {}", {t.lengths[d]});
    z = with_length(c, z, t.dims[d], is_half ? t.lengths[d] / 2 + 1 : t.lengths[d]);
  }
  if (t.real_side == RealSide::input) z = real_dft(c, z.real, t.dims.back(), t.direction);
  for (size_t d = 0; d < whole; ++d) z = dft(c, z, t.dims[d], t.direction);
  if (t.real_side == RealSide::output) {
    z = {hermitian_dft(c, z, t.dims.back(), t.lengths.back(), t.direction)};
  }
  if (t.scaling != Scaling::none) {
    const Real power = Real::of(t.scaling == Scaling::by_root ? -0.5 : -1.0);
    z = z * Complex{pow(Real::of(numel(t.lengths)), power)};
  }
  return t.real_side == RealSide::output ? Results(z.real) : Results(z);
}

Scaling scaling_named(const std::string& norm, Direction direction) {
  if (norm == "ortho") return Scaling::by_root;
  if (norm != "forward" && norm != "backward") fail<FormatError>("there is no such norm");
  return (norm == "forward") == (direction == Direction::forward) ? Scaling::by_length
                                                                  : Scaling::none;
}

/// The arguments "n" or "s", and "dim". Without those, it takes the last `count` dimensions, or
/// all.
void read_dimensions(Call& c, const Value& x, std::optional<int> count, Transform& t) {
  const Call::Name sizes = count == 1 ? "n" : "s";
  t.lengths = c.exprs(sizes, Shape());
  const int usual = count.value_or(c.has(sizes) ? static_cast<int>(t.lengths.size()) : x.rank());
  Call::require_rank(x, c.has("dim") ? 0 : usual, x.rank());
  t.dims = c.has("dim") ? c.dims("dim", x.rank()) : sequence(x.rank() - usual, x.rank());
  if (!c.has(sizes)) t.lengths.assign(t.dims.size(), -1);
  require_count(sizes, t.lengths.size(), t.dims.size());
  for (size_t d = 0; d < t.dims.size(); ++d) {
    const Expr& size = x.size(t.dims[d]);
    const bool is_half = d + 1 == t.dims.size() && t.real_side == RealSide::output;
    if (t.lengths[d] == -1) t.lengths[d] = is_half ? 2 * (size - 1) : size;
  }
}

Operator public_transform(RealSide side, Direction direction, std::optional<int> count) {
  return [=](Call& c) {
    const Complex z = complex_operand(c, "self");
    Transform t = {side, direction, scaling_named(c.text("norm", "backward"), direction)};
    read_dimensions(c, z.real, count, t);
    return run_transform(c, z, t);
  };
}

/// The three operators that the others decompose into.
Operator core_transform(RealSide side) {
  return [side](Call& c) {
    const Complex z = complex_operand(c, "self");
    const int64_t scaling = c.integer("normalization");
    if (scaling < 0 || scaling > 2) fail<FormatError>("there is no normalization {}", scaling);
    const bool is_forward = c.flag("forward", side == RealSide::input);
    Transform t = {side == RealSide::input && !c.flag("onesided") ? RealSide::none : side,
                   is_forward ? Direction::forward : Direction::inverse,
                   static_cast<Scaling>(scaling), c.dims("dim", z.real.rank())};
    for (const int dim : t.dims) t.lengths.push_back(z.real.size(dim));
    if (side == RealSide::output && !t.dims.empty()) t.lengths.back() = c.expr("last_dim_size");
    return run_transform(c, z, t);
  };
}

/// Moves the frequency 0 to the middle, or back.
Operator shift_spectrum(bool back) {
  return [back](Call& c) {
    const Value x = c.tensor("self");
    const std::vector<int> dims = c.has("dim") ? c.dims("dim", x.rank()) : sequence(0, x.rank());
    return remap(c, x, x.shape(), [&](Index index) {
      for (const int dim : dims) {
        const Expr& n = x.size(dim);
        index[dim] = (index[dim] + (back ? n : n + 1) / 2) % n;
      }
      return index;
    });
  };
}

Operator frequencies(bool only_half) {
  return [only_half](Call& c) {
    const Expr n = c.expr("n");
    const Value k = c.generate({only_half ? n / 2 + 1 : n}, DType::float32, [&](const Index& i) {
      return Term::index(only_half ? i[0] : i[0] - n * less_equal((n + 1) / 2, i[0]));
    });
    const Real step = Real::of(1.0) / (Real::of(n) * c.real("d", 1));
    return (k * step).to(c.dtype("dtype", DType::float32));
  };
}

}  // namespace

void add_fft(Table& table) {
  const auto add = [&](const char* name, RealSide side, Direction direction) {
    table.add_real_or_complex(fmt::format("aten.fft_{}", name),
                              public_transform(side, direction, 1));
    table.add_real_or_complex(fmt::format("aten.fft_{}2", name),
                              public_transform(side, direction, 2));
    table.add_real_or_complex(fmt::format("aten.fft_{}n", name),
                              public_transform(side, direction, {}));
  };
  add("fft", RealSide::none, Direction::forward);
  add("ifft", RealSide::none, Direction::inverse);
  add("rfft", RealSide::input, Direction::forward);
  add("ihfft", RealSide::input, Direction::inverse);
  add("hfft", RealSide::output, Direction::forward);
  add("irfft", RealSide::output, Direction::inverse);
  table.add_real_or_complex("aten._fft_c2c", core_transform(RealSide::none));
  table.add_real_or_complex("aten._fft_r2c", core_transform(RealSide::input));
  table.add_real_or_complex("aten._fft_c2r", core_transform(RealSide::output));
  table.add("aten.fft_fftshift", shift_spectrum(false));
  table.add("aten.fft_ifftshift", shift_spectrum(true));
  table.add("aten.fft_fftfreq", frequencies(false));
  table.add("aten.fft_rfftfreq", frequencies(true));
}

}  // namespace pumice::ops
