// The fast Fourier transform. Steps of Cooley-Tukey, each a GEMM by a small DFT matrix, shorten it
// until the primitive can take the rest. A length that does not factor well, or is dynamic, becomes
// a convolution of one that does (Bluestein).

#include "ops/complex/dft.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "ops/complex/algebra.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// A step costs a trip through memory, and as many products for each element as its radix.
constexpr int64_t usual_radix = 32;
constexpr int64_t largest_radix = 64;
/// A shorter one is as quick by its matrix.
constexpr int64_t shortest_fast_transform = 16;
/// Twice it, rounded up to a product of radices, still fits an index.
constexpr int64_t longest_transform = int64_t{1} << 28;

/// From the largest. The last step stops at factors that are too large to be a radix.
std::vector<int64_t> prime_factors(int64_t n) {
  std::vector<int64_t> factors;
  for (int64_t p = 2; p <= largest_radix; ++p) {
    for (; n % p == 0; n /= p) factors.push_back(p);
  }
  if (n > 1) factors.push_back(n);
  std::ranges::reverse(factors);
  return factors;
}

/// As few radices as possible, and of like sizes. Empty if `n` has a large prime factor.
Shape radices_of(int64_t n) {
  if (n <= largest_radix) return {n};
  const std::vector<int64_t> factors = prime_factors(n);
  if (factors.front() > largest_radix) return {};
  for (size_t steps = 2;; ++steps) {
    std::vector<int64_t> radices(steps, 1);
    for (const int64_t factor : factors) *std::ranges::min_element(radices) *= factor;
    if (std::ranges::max(radices) <= std::max(usual_radix, factors.front())) {
      return {radices.begin(), radices.end()};
    }
  }
}

/// Radices whose product is at least `n`. Their number cannot change from call to call.
Shape radices_covering(const Expr& n) {
  if (const auto fixed = n.constant()) {
    return radices_of(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(*fixed))));
  }
  // So there are as many as the longest `n` needs, each the root of what is still to be covered.
  int steps = 1;
  const int64_t longest = std::min(n.range().max, 2 * longest_transform);
  for (int64_t reach = largest_radix; reach < longest; reach *= largest_radix) ++steps;
  Shape radices;
  for (; steps > 0; --steps) {
    const Real rest = Real::of(n) / Real::of(numel(radices));
    radices.push_back(clamp(ceil(pow(rest, Real::of(1.0 / steps))), 1, largest_radix + 1));
  }
  return radices;
}

Value integers(Call& c, const Shape& shape, const std::function<Expr(const Index&)>& formula) {
  return c.generate(shape, DType::int32, [&](const Index& i) { return Term::index(formula(i)); });
}

/// exp(±2πi t / n), for integers t from 0 to n. Whole quarter turns are taken off as integers, so
/// the angle stays accurate, and the roots on the axes are exact.
Complex roots_of_unity(const Value& t, const Expr& n, Direction direction) {
  const Value quarters = round(t * (Real::of(4.0) / Real::of(n))).to(DType::int32);
  const Value rest = t.to(DType::int64) * 4 - quarters.to(DType::int64) * n;
  const Value angle = rest * (Real::of(pi / 2) / Real::of(n));
  const Value is_odd = (quarters & 1) != 0;
  const Value sign = where((quarters & 2) != 0, -1.0, 1.0);
  return {where(is_odd, -sin(angle), cos(angle)) * sign,
          where(is_odd, cos(angle), sin(angle)) * sign * static_cast<int>(direction)};
}

/// The parts as one stored tensor, along a new first dimension. A real tensor has only one.
Value to_planes(Call& c, const Complex& z) {
  const Value real = z.real.as(DType::float32);
  return c.store(stack(c, is_real(z) ? Values{real} : Values{real, z.imag.as(DType::float32)}, 0));
}

Complex from_planes(const Value& planes) {
  return {read(select_view(planes.shape(), 0, 0), planes),
          read(select_view(planes.shape(), 0, 1), planes)};
}

Complex stored(Call& c, const Complex& z) { return from_planes(to_planes(c, z)); }

/// The DFT of length `n` as a real matrix: [part of the result, frequency, part of the input,
/// time].
Value dft_matrix(Call& c, const Expr& n, const Expr& input_parts, Direction direction) {
  const Value turns = integers(c, {n, n}, [&](const Index& i) { return i[0] * i[1] % n; });
  const Complex w = roots_of_unity(turns, n, direction);
  return c.store(c.generate({2, n, input_parts, n}, DType::float32, [&](const Index& i) {
    const Term sine = w.imag.at({i[1], i[3]});
    return select(Term::index(equal(i[0], i[2]), DType::boolean), w.real.at({i[1], i[3]}),
                  select(Term::index(i[0], DType::boolean), sine, -sine));
  }));
}

/// Transforms the rows of `z` by the primitive.
Complex in_one_kernel(Call& c, const Complex& z, Direction direction) {
  const Shape pairs = joined(z.real.shape(), {2});
  const Complex single{z.real.as(DType::float32), z.imag};
  const Value rows = reshape(to_pairs(c, single).as(DType::float32), {pairs[0], 2 * pairs[1]});
  const Value spectra = c.add({.kind = Kind::fourier,
                               .shape = rows.shape(),
                               .operands = {{Role::element, rows.term()}},
                               .body = Term::result(DType::float32),
                               .axes = {1},
                               .exponent_sign = static_cast<int>(direction)});
  return from_pairs(reshape(spectra, pairs));
}

/// Transforms the rows of `z`, which is [batch, product of the radices].
Complex cooley_tukey(Call& c, const Complex& z, std::span<const Expr> radices,
                     Direction direction) {
  const std::optional<int64_t> length = z.real.size(1).constant();
  if (length && *length >= shortest_fast_transform && is_fourier_length(*length)) {
    return in_one_kernel(c, z, direction);
  }
  const Expr& radix = radices.front();
  const Expr rest = numel(Shape(radices.begin() + 1, radices.end()));
  const Expr batch = z.real.size(0);
  const Value planes = to_planes(c, z);
  const Value matrix = dft_matrix(c, radix, planes.size(0), direction);
  const Complex step = from_planes(c.matmul(
      {2, batch, radix, rest}, DType::float32, {planes.size(0), radix},
      [&](const Index& i, const Index& k) { return matrix.at({i[0], i[2], k[0], k[1]}); },
      [&](const Index& i, const Index& k) { return planes.at({k[0], i[1], k[1] * rest + i[3]}); }));
  if (radices.size() == 1) {
    return each_part(step, [&](const Value& x) { return reshape(x, {batch, radix}); });
  }

  const Value turns = integers(c, {radix, rest}, [](const Index& i) { return i[0] * i[1]; });
  const Complex twiddled = step * stored(c, roots_of_unity(turns, radix * rest, direction));
  const Complex rows =
      each_part(twiddled, [&](const Value& x) { return reshape(x, {batch * radix, rest}); });
  return each_part(cooley_tukey(c, rows, radices.subspan(1), direction), [&](const Value& x) {
    return remap(c, x, {batch, radix * rest},
                 [&](const Index& i) { return Index{i[0] * radix + i[1] % radix, i[1] / radix}; });
  });
}

/// exp(±πi t² / n)
Complex chirp_at(const Value& t, const Expr& n, Direction direction) {
  return roots_of_unity(ops::apply(Op::fmod, {square(t.to(DType::int64)), 2 * n}), 2 * n,
                        direction);
}

/// As jk = (j² + k² - (k - j)²) / 2, the transform is a convolution between products with a chirp.
Complex bluestein(Call& c, const Complex& z, Direction direction) {
  const Expr n = z.real.size(1);
  const Shape radices = radices_covering(2 * n - 1);
  const Expr length = numel(radices);
  const Value time = integers(c, {n}, [](const Index& i) { return i[0]; });
  const Complex chirp = stored(c, chirp_at(time, n, direction));

  const Complex signal = each_part(z * chirp, [&](const Value& x) {
    return c.generate({x.size(0), length}, DType::float32,
                      [&](const Index& i) { return guard(less(i[1], n), x.at(i), 0.0); });
  });
  const Complex filter = each_part(conjugate(chirp), [&](const Value& x) {
    return c.generate({1, length}, DType::float32, [&](const Index& i) {
      const Expr distance = min(i[1], length - i[1]);
      return guard(less(distance, n), x.at({distance}), 0.0);
    });
  });
  const Complex product = cooley_tukey(c, signal, radices, Direction::forward) *
                          stored(c, cooley_tukey(c, filter, radices, Direction::forward));
  const Complex convolved = cooley_tukey(c, product, radices, Direction::inverse);
  return chirp * each_part(convolved, [&](const Value& x) {
           return read(slice_view(x.shape(), 1, 0, n), x) / length;
         });
}

Value swapped_with_last(const Value& x, int dim) {
  std::vector<int> order = sequence(0, x.rank());
  std::swap(order[dim], order.back());
  return permute(x, order);
}

/// The positions along `dim` of `x`, to broadcast against it.
Value positions_along(Call& c, const Value& x, int dim) {
  return integers(c, replaced(Shape(x.rank(), 1), dim, x.size(dim)),
                  [&](const Index& i) { return i[dim]; });
}

}  // namespace

Complex dft(Call& call, const Complex& z, int dim, Direction direction) {
  const Expr n = z.real.size(dim);
  call.require(within(n - 1, longest_transform), "a transform cannot have the length {}", {n});
  call.keep_digits();
  const Shape shape = swapped_with_last(z.real, dim).shape();
  const Expr batch = numel(erased(shape, z.real.rank() - 1));
  const Complex rows =
      each_part(z, [&](const Value& x) { return reshape(swapped_with_last(x, dim), {batch, n}); });
  const Shape radices = n.constant() ? radices_of(*n.constant()) : Shape();
  const Complex spectra = radices.empty() ? bluestein(call, rows, direction)
                                          : cooley_tukey(call, rows, radices, direction);
  return each_part(spectra, [&](const Value& x) {
    return swapped_with_last(reshape(x, shape), dim).as(floating(z.real).dtype());
  });
}

Complex real_dft(Call& call, const Value& x, int dim, Direction direction) {
  const Expr n = x.size(dim);
  const Complex half = each_part(dft(call, {x}, dim, direction), [&](const Value& part) {
    return read(slice_view(part.shape(), dim, 0, n / 2 + 1), part);
  });
  // The ends of the spectrum are real, and a rounding error there would decide their phase.
  const Value k = positions_along(call, half.real, dim);
  return {half.real, where((k == 0) | (2 * k == n), 0, half.imag)};
}

Value hermitian_dft(Call& call, const Complex& z, int dim, const Expr& length,
                    Direction direction) {
  Complex whole = each_part(z, [&](const Value& x) {
    return remap(call, x, replaced(x.shape(), dim, length),
                 [&](const Index& i) { return replaced(i, dim, min(i[dim], length - i[dim])); });
  });
  if (!is_real(whole)) {
    const Value k = positions_along(call, whole.real, dim);
    whole.imag =
        where((k == 0) | (2 * k == length), 0, where(2 * k < length, whole.imag, -whole.imag));
  }
  return dft(call, whole, dim, direction).real;
}

}  // namespace pumice::ops
