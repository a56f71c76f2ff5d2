#include "ops/random/generator.hpp"

#include <array>
#include <cmath>

#include "ops/elementwise/math.hpp"
#include "ops/lower/scope.hpp"

namespace pumice::ops {
namespace {

/// The highest `count` bits of an int32, as a number that is not negative.
Value top_bits(const Value& word, int count) {
  return ops::apply(Op::shift_right, {word, 32 - count}) & ((int64_t{1} << count) - 1);
}

Value rotated_left(const Value& word, int by) {
  return ops::apply(Op::shift_left, {word, by}) | top_bits(word, by);
}

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011), which needs no wide multiplication.
RandomBits threefry(const Value& key, Value a, Value b) {
  constexpr int parity = 0x1bd11bda;
  constexpr std::array rotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const Value low = key.to(DType::int32);
  const Value high = ops::apply(Op::shift_right, {key, 32}).to(DType::int32);
  const std::array schedule = {low, high, low ^ high ^ parity};
  a = a + schedule[0];
  b = b + schedule[1];
  for (int round = 0; round < 20; ++round) {
    a = a + b;
    b = rotated_left(b, rotations.at(round % 8)) ^ a;
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    a = a + schedule.at(injection % 3);
    b = b + schedule.at((injection + 1) % 3) + injection;
  }
  return {a, b};
}

}  // namespace

Value RandomBits::as_int64() const {
  return ops::apply(Op::shift_left, {high.to(DType::int64), 32}) |
         (low.to(DType::int64) & int64_t{0xffffffff});
}

Value RandomBits::as_natural() const { return as_int64() & std::numeric_limits<int64_t>::max(); }

Value RandomBits::uniform(DType dtype) const {
  const int digits = significant_bits(dtype);
  return top_bits(low, digits) * std::ldexp(1.0, -digits);
}

Value RandomBits::open_uniform() const { return (top_bits(low, 23) + 0.5) * 0x1p-23; }

// Box and Muller's transform. With 31 bits for the radius, the tails reach 6.6.
Value RandomBits::normal() const {
  const Value radius = sqrt(-2 * log((top_bits(high, 31) + 0.5) * 0x1p-31));
  return radius * cos(2 * pi * uniform());
}

Value RandomBits::exponential() const { return -log(open_uniform()); }

RandomBits draw(Call& call, const Shape& shape) {
  Scope& scope = call.scope();
  call.keep_digits();
  const Value key(&call, {}, DType::int64, scope.graph.load(scope.generator(), {}));
  const Value position = call.generate(
      shape, DType::int32, [&](const Index& i) { return Term::index(flatten(i, shape)); });
  return threefry(key, position, Value(scope.draws++).to(DType::int32));
}

}  // namespace pumice::ops
