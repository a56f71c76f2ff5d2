// Orthogonal polynomials, by their recurrences of three terms.

#include <cmath>
#include <utility>

#include "ops/control/steps.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// The polynomial of degree k + 1, from `p` of degree k and the one `before` it. That of degree 0
/// is 1, and 0 comes before it.
using Recurrence =
    std::function<Value(const Value& x, const Value& k, const Value& p, const Value& before)>;

/// A degree that is known at load, and at most this, takes one dispatch and no loop.
constexpr int64_t most_unrolled_degree = 32;
constexpr int degrees_per_round = 8;

Value unrolled_polynomial(const Recurrence& next, const Value& x, int64_t degree) {
  Value before = 0;
  Value p = degree < 0 ? 0 : 1;
  for (int64_t k = 0; k < degree; ++k) before = std::exchange(p, next(x, k, p, before));
  return p;
}

/// Each element stops at its own degree. The loop carries both polynomials in one tensor.
Value looped_polynomial(Call& c, const Recurrence& next, const Value& x, const Value& degree) {
  const auto part = [](const Value& pair, int which) {
    return read(select_view(pair.shape(), 0, which), pair);
  };
  const auto round = [&](const Expr& number, const Values& carried) {
    Value before = part(carried[0], 0);
    Value p = part(carried[0], 1);
    const Value first = Value(number).to(DType::float32) * degrees_per_round;
    for (int step = 0; step < degrees_per_round; ++step) {
      const Value k = first + step;
      before = std::exchange(p, where(k < degree, next(x, k, p, before), p));
    }
    const Value pair = c.store(stack(c, {before, p}, 0));
    const Value unfinished = (first + degrees_per_round < degree) & ~is_nan(part(pair, 1));
    return Round{.carried = {pair},
                 .goes_on = sum(c, unfinished.to(DType::int32), Axes::all(unfinished))};
  };
  const Value start = expand(c, (degree >= 0).to(DType::float32), x.shape());
  const Value pair = stack(c, {c.full(x.shape(), DType::float32, 0), start}, 0);
  return part(while_loop(c, Value(Number::boolean(1), &c), {pair}, round).front(), 1);
}

/// A shifted polynomial is the plain one at 2x - 1.
Operator orthogonal_polynomial(Recurrence next, bool is_shifted = false) {
  return [next = std::move(next), is_shifted](Call& c) {
    const Value given = c.tensor("x");
    const Value n = c.tensor("n");
    const DType dtype =
        is_float(result_type({given, n})) ? result_type({given, n}) : DType::float32;
    const Shape shape = broadcast_shapes(c, given.shape(), n.shape());
    if (numel(shape) == 0) return c.full(shape, dtype, 0);
    Value x = expand(c, given.as(DType::float32), shape);
    if (is_shifted) x = 2 * x - 1;
    const double known = c.is_tensor("n") ? infinity : c.real("n").constant().value_or(infinity);
    if (std::abs(known) <= most_unrolled_degree) {
      return c.full(shape, dtype, unrolled_polynomial(next, x, static_cast<int64_t>(known)));
    }
    c.keep_digits();
    // PyTorch makes a negative integer of a degree that is not finite.
    const Value degree = where(is_inf(n), -1, trunc(n.as(DType::float32)));
    return looped_polynomial(c, next, x, degree).as(dtype);
  };
}

/// The four kinds differ only in degree 1, which is `slope` * x + `offset`.
Recurrence chebyshev(int slope, int offset) {
  return [=](const Value& x, const Value& k, const Value& p, const Value& before) {
    return where(k == 0, slope * x + offset, 2 * x * p - before);
  };
}

}  // namespace

void add_polynomials(Table& table) {
  const auto add = [&](std::string_view name, const Operator& lower) {
    table.add(fmt::format("aten.special_{}.default|x_scalar|n_scalar", name), lower);
  };
  const auto add_chebyshev = [&](char kind, const Recurrence& next) {
    add(fmt::format("chebyshev_polynomial_{}", kind), orthogonal_polynomial(next));
    add(fmt::format("shifted_chebyshev_polynomial_{}", kind), orthogonal_polynomial(next, true));
  };
  add_chebyshev('t', chebyshev(1, 0));
  add_chebyshev('u', chebyshev(2, 0));
  add_chebyshev('v', chebyshev(2, -1));
  add_chebyshev('w', chebyshev(2, 1));
  add("hermite_polynomial_h", orthogonal_polynomial([](auto& x, auto& k, auto& p, auto& before) {
        return 2 * (x * p - k * before);
      }));
  add("hermite_polynomial_he", orthogonal_polynomial([](auto& x, auto& k, auto& p, auto& before) {
        return x * p - k * before;
      }));
  add("laguerre_polynomial_l", orthogonal_polynomial([](auto& x, auto& k, auto& p, auto& before) {
        return ((2 * k + (1 - x)) * p - k * before) / (k + 1);
      }));
  add("legendre_polynomial_p", orthogonal_polynomial([](auto& x, auto& k, auto& p, auto& before) {
        return ((2 * k + 1) * x * p - k * before) / (k + 1);
      }));
}

}  // namespace pumice::ops
