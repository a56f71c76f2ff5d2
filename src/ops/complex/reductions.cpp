// Reductions and scans of complex numbers that are not linear in their parts.

#include <cfloat>

#include "ops/complex/algebra.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// The argument "self", in the complex "dtype" if there is one.
Complex factors_of(Call& c) {
  const Complex z = complex_operand(c, "self");
  if (!is_complex(c, "self") || (c.has("dtype") && !is_complex(c, "dtype"))) {
    fail<UnsupportedError>("it does not convert between real and complex numbers");
  }
  const DType dtype = c.dtype("dtype", z.real.dtype());
  return each_part(z, [&](const Value& x) { return x.to(dtype); });
}

Results complex_prod(Call& c, const Operator&) {
  const Complex z = factors_of(c);
  return product(c, z, Axes::of(c, z.real));
}

/// In rounds that each double how far back the products reach. Summed angles would need one scan,
/// but lose digits as they grow, and a state space layer takes thousands of steps.
Results complex_cumprod(Call& c, const Operator&) {
  Complex z = factors_of(c);
  const int dim = c.dim("dim", z.real.rank());
  const Shape shape = z.real.shape();
  if (shape.empty()) return z;
  c.keep_digits();
  const int64_t longest = std::min<int64_t>(shape[dim].range().max, INT32_MAX / 2);
  for (int64_t reach = 1; reach < longest; reach *= 2) {
    const Complex earlier = each_part(z, [&](const Value& x) {
      return remap(c, x, shape,
                   [&](const Index& i) { return replaced(i, dim, max(i[dim] - reach, 0)); });
    });
    const Value is_done = c.generate(shape, DType::boolean, [&](const Index& i) {
      return Term::index(less(i[dim], reach), DType::boolean);
    });
    z = from_pairs(c.store(to_pairs(c, either_of(is_done, z, z * earlier))));
  }
  return z;
}

Value finite_or_zero(const Value& x) { return where(is_inf(x), 0, x); }

Results complex_logsumexp(Call& c, const Operator&) {
  const Complex z = complex_operand(c, "self");
  const Axes axes = Axes::of(c, z.real);
  const Value shift =
      reduce_over(c, Op::maximum, z.real, {axes.dims, true}, z.real.dtype(), finite_or_zero);
  const Complex total = sum(c, polar(exp(z.real - shift), z.imag), axes);
  return complex_log(total) + Complex{reshape(shift, total.real.shape())};
}

Results complex_rms_norm(Call& c, const Operator&) {
  const Complex z = complex_operand(c, "input");
  const int first = z.real.rank() - static_cast<int>(c.exprs("normalized_shape").size());
  Call::require_rank(z.real, z.real.rank() - first, z.real.rank());
  const Axes axes = Axes::from(first, z.real, true);
  // PyTorch squares the numbers themselves, and not their sizes.
  Complex squares = each_part(z * z, [&](const Value& x) { return mean(c, x, axes); });
  const bool is_double = z.real.dtype() == DType::float64;
  squares.real = squares.real + c.constant("eps", is_double ? DBL_EPSILON : FLT_EPSILON);
  const Complex y = z * complex_exp(complex_log(squares) * Complex{-0.5});
  return c.has("weight") ? y * complex_operand(c, "weight") : y;
}

}  // namespace

void add_complex_reductions(Table& table) {
  table.add_complex("aten.prod", complex_prod);
  table.add_complex("aten.cumprod", complex_cumprod);
  table.add_complex("aten.logsumexp", complex_logsumexp);
  table.add_complex("aten.rms_norm", complex_rms_norm);
}

}  // namespace pumice::ops
