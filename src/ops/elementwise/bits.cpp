// The bits of a tensor seen as another dtype: `view(dtype)`, and the float8 formats.

#include <array>
#include <cmath>

#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

Value shifted_left(const Value& x, const Value& by) { return ops::apply(Op::shift_left, {x, by}); }
Value shifted_right(const Value& x, const Value& by) {
  return ops::apply(Op::shift_right, {x, by});
}

/// A float format that is narrower than float32, with a sign and subnormal numbers.
struct NarrowFloat {
  enum class Specials {
    /// The highest exponent is for infinity and NaN.
    ieee,
    /// There is no infinity, and only all ones is NaN.
    top_is_nan,
    /// There is no infinity, and NaN takes the place of minus zero.
    minus_zero_is_nan,
  };

  std::string_view name;
  int width;
  int fraction_bits;
  int bias;
  Specials specials;
};

constexpr int float32_fraction_bits = 23;
constexpr int float32_bias = 127;
constexpr int float32_infinity = 0xff << float32_fraction_bits;
constexpr NarrowFloat float16_format = {"float16", 16, 10, 15, NarrowFloat::Specials::ieee};
constexpr std::array<NarrowFloat, 4> float8_formats = {{
    {"float8_e4m3fn", 8, 3, 7, NarrowFloat::Specials::top_is_nan},
    {"float8_e5m2", 8, 2, 15, NarrowFloat::Specials::ieee},
    {"float8_e4m3fnuz", 8, 3, 8, NarrowFloat::Specials::minus_zero_is_nan},
    {"float8_e5m2fnuz", 8, 2, 16, NarrowFloat::Specials::minus_zero_is_nan},
}};

/// The float32 that the low bits of the int32 `bits` stand for.
Value decode(const Value& bits, const NarrowFloat& format) {
  const int sign = 1 << (format.width - 1);
  const int least_normal = 1 << format.fraction_bits;
  const Value size = bits & (sign - 1);
  const Value moved = shifted_left(size, float32_fraction_bits - format.fraction_bits);
  const double step = std::ldexp(1.0, 1 - format.bias - format.fraction_bits);
  Value wide = where(size < least_normal, bit_cast(size * step),
                     moved + ((float32_bias - format.bias) << float32_fraction_bits));
  constexpr int nan = float32_infinity | 1 << (float32_fraction_bits - 1);
  switch (format.specials) {
    case NarrowFloat::Specials::ieee:
      wide = where(size >= sign - least_normal, moved | float32_infinity, wide);
      break;
    case NarrowFloat::Specials::top_is_nan:
      wide = where(size == sign - 1, nan, wide);
      break;
    case NarrowFloat::Specials::minus_zero_is_nan:
      wide = where(bits == sign, nan, wide);
      break;
  }
  return bit_cast(wide | shifted_left(bits & sign, 32 - format.width));
}

/// The bits of a float16, as an int32.
Value encode_float16(const Value& x) {
  constexpr int dropped = float32_fraction_bits - float16_format.fraction_bits;
  constexpr int rebias = (float32_bias - float16_format.bias) << float16_format.fraction_bits;
  const Value wide = bit_cast(x) & std::numeric_limits<int32_t>::max();
  const Value moved = shifted_right(wide, dropped);
  const Value finite = where(abs(x) < 0x1p-14, (abs(x) * 0x1p24).to(DType::int32), moved - rebias);
  return where(wide >= float32_infinity, moved & 0x7fff, finite) |
         (shifted_right(bit_cast(x), 16) & 0x8000);
}

/// An integer whose low bits are those of `x` in memory.
Value to_bits(const Value& x) {
  switch (x.dtype()) {
    case DType::float32:
      return bit_cast(x);
    case DType::bfloat16:
      return shifted_right(bit_cast(x), 16);
    case DType::float16:
      return encode_float16(x);
    default:
      return x.dtype() == DType::int64 ? x : x.to(DType::int32);
  }
}

Value from_bits(const Value& bits, DType dtype) {
  switch (dtype) {
    case DType::float32:
      return bit_cast(bits.to(DType::int32));
    case DType::bfloat16:
      return bit_cast(shifted_left(bits.to(DType::int32), 16)).as(dtype);
    case DType::float16:
      return decode(bits.to(DType::int32), float16_format).as(dtype);
    default:
      return (dtype == DType::boolean ? bits.to(DType::uint8) : bits).to(dtype);
  }
}

int width_of(DType dtype) { return 8 * static_cast<int>(size_of(dtype)); }

Shape shape_as(const Value& x, DType dtype) {
  if (size_of(dtype) == size_of(x.dtype())) return x.shape();
  return replaced(x.shape(), x.rank() - 1, x.size(-1) * width_of(x.dtype()) / width_of(dtype));
}

/// Little-endian, along the last dimension.
Value reinterpret(const Value& x, DType dtype) {
  const int from = width_of(x.dtype());
  const int to = width_of(dtype);
  const Value bits = to_bits(x);
  if (from == to) return from_bits(bits, dtype);
  const int last = x.rank() - 1;
  const DType word = std::max(from, to) == 64 ? DType::int64 : DType::int32;
  const auto element = [&](const Index& i) {
    if (from > to) {
      const Term whole = bits.at(replaced(i, last, i[last] / (from / to)));
      return apply(Op::shift_right, Terms{whole, Term::index(i[last] % (from / to) * to)});
    }
    Term joined = Term::constant(0, word);
    for (int k = 0; k < to / from; ++k) {
      const Term part = bits.at(replaced(i, last, i[last] * (to / from) + k));
      const Term own = apply(Op::bit_and, Terms{part, Term::constant((1LL << from) - 1, word)});
      joined = apply(Op::bit_or, Terms{joined, apply(Op::shift_left, Terms{own, k * from})});
    }
    return joined;
  };
  return from_bits(x.call()->generate(shape_as(x, dtype), word, element), dtype);
}

View view_dtype(Call& c) {
  const Value x = c.tensor("self");
  const DType dtype = c.dtype("dtype");
  if (dtype == x.dtype()) return identity_view(x.shape());
  if (dtype == DType::float64 || x.dtype() == DType::float64) {
    fail<UnsupportedError>("float64 is computed in float32, so it lacks its bits");
  }
  if (size_of(dtype) > size_of(x.dtype())) {
    const int count = width_of(dtype) / width_of(x.dtype());
    c.require(equal(x.size(-1) % count, 0), "size {} is no multiple of {}", {x.size(-1), count});
  }
  c.keep_digits();
  return converting_view(
      shape_as(x, dtype), [dtype](const Value& base) { return reinterpret(base, dtype); },
      [own = x.dtype()](const Value& seen) { return reinterpret(seen, own); });
}

/// The reader of a file keeps float8 tensors as their bytes, and calls this where they are used.
Value decode_float8(Call& c) {
  const Value bits = c.tensor("self").to(DType::int32);
  const std::string name = c.text("format");
  if (name == "float8_e8m0fnu") {
    // Only an exponent. Its lowest stands for a subnormal float32.
    const Value power = where(bits == 0, 1 << (float32_fraction_bits - 1),
                              shifted_left(bits, float32_fraction_bits));
    return where(bits == 255, not_a_number, bit_cast(power));
  }
  const auto format = std::ranges::find(float8_formats, name, &NarrowFloat::name);
  if (format == float8_formats.end()) fail<FormatError>("there is no such float8 format");
  return decode(bits, *format);
}

}  // namespace

void add_bits(Table& table) {
  table.add_view("aten.view.dtype", view_dtype);
  table.add("pumice.decode_float8", decode_float8);
}

}  // namespace pumice::ops
