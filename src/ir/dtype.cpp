#include "ir/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace pumice {
namespace {

struct Facts {
  std::string_view name;
  size_t size;
  DType compute;
};

// In the order of DType.
constexpr std::array<Facts, 12> facts{{
    {"float32", 4, DType::float32},
    {"float16", 2, DType::float32},
    {"bfloat16", 2, DType::float32},
    {"float64", 8, DType::float32},
    {"int64", 8, DType::int64},
    {"int32", 4, DType::int32},
    {"int16", 2, DType::int32},
    {"int8", 1, DType::int32},
    {"uint8", 1, DType::int32},
    {"bool", 1, DType::boolean},
    {"complex64", 8, DType::complex64},
    {"complex128", 16, DType::complex64},
}};

const Facts& facts_of(DType dtype) { return facts.at(static_cast<size_t>(dtype)); }

}  // namespace

size_t size_of(DType dtype) { return facts_of(dtype).size; }

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }

DType compute_type(DType dtype) { return facts_of(dtype).compute; }

bool is_float(DType dtype) { return compute_type(dtype) == DType::float32; }

bool is_integer(DType dtype) {
  return compute_type(dtype) == DType::int32 || dtype == DType::int64;
}

bool is_complex(DType dtype) { return compute_type(dtype) == DType::complex64; }

DType part_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

DType complex_type(DType part) {
  return part == DType::float64 ? DType::complex128 : DType::complex64;
}

std::optional<DType> dtype_named(std::string_view name) {
  const auto match = std::ranges::find(facts, name, &Facts::name);
  if (match == facts.end()) return std::nullopt;
  return static_cast<DType>(match - facts.begin());
}

uint16_t float_to_half(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (size >= 65520.0F) return sign | 0x7c00;
  // Subnormal halves are whole numbers of 2^-24.
  if (size < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(size * 0x1p24F));
  const uint32_t rebiased = std::bit_cast<uint32_t>(size) - ((127U - 15U) << 23);
  return sign | (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13;
}

float half_to_float(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 31U;
  const uint32_t fraction = bits & 1023U;
  const uint32_t widened = exponent == 31 ? 255 : exponent + 127 - 15;
  const float size = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                   : std::bit_cast<float>(widened << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -size : size;
}

uint16_t float_to_bfloat(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float bfloat_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace pumice
