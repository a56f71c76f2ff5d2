#include "ops/resample/taps.hpp"

namespace pumice::ops {

Term blend(const Value& x, const Index& leading, std::span<const Taps> taps) {
  if (taps.empty()) return x.at(leading);
  std::optional<Term> sum;
  for (const Tap& tap : taps.front()) {
    Index index = leading;
    index.push_back(tap.position);
    Term part = blend(x, index, taps.subspan(1));
    if (tap.present != Term(true)) part = select(tap.present, part, 0.0);
    if (tap.weight != Term(1.0)) part = part * tap.weight;
    sum = sum ? *sum + part : part;
  }
  return sum.value_or(0.0);
}

Expr position_of(const Term& whole, const Expr& size) {
  return Expr::data(cast(whole, DType::int32), size);
}

Tap zero_padded_tap(const Term& pixel, const Term& weight, const Expr& size) {
  const Term before_end = apply(Op::less, Terms{pixel, Term::host_real(Real::of(size))});
  return {position_of(pixel, size), weight,
          apply(Op::bit_and, Terms{apply(Op::less_equal, Terms{0.0, pixel}), before_end})};
}

Term cubic_near(const Term& distance, double a) {
  return (distance * (a + 2) - (a + 3)) * distance * distance + 1.0;
}

Term cubic_far(const Term& distance, double a) {
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

Terms cubic_weights(const Term& fraction) {
  constexpr double a = -0.75;
  Term rest = 1.0 - fraction;
  return {cubic_far(fraction + 1.0, a), cubic_near(fraction, a), cubic_near(rest, a),
          cubic_far(rest + 1.0, a)};
}

}  // namespace pumice::ops
