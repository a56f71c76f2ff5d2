// The exponential of a matrix: Taylor's series for a 2^-s-th of it, squared s times.

#include "ops/elementwise/math.hpp"
#include "ops/linalg/matrices.hpp"

namespace pumice::ops {
namespace {

/// For a norm of at most 1/2.
Matrices taylor_exponential(Call& c, const Matrices& a) {
  constexpr int degree = 8;
  const Matrices identity = identity_matrices(c, a.real.shape());
  Matrices sum = stored_matrices(c, identity + a / Complex{degree});
  for (int k = degree - 1; k > 0; --k) {
    sum = stored_matrices(c, identity + matrix_product(c, a, sum) / Complex{k});
  }
  return sum;
}

Results matrix_exp(Call& c) {
  const Matrices a = square_matrices(c, "self");
  if (numel(a.real.shape()) == 0) return matrix_results(a, {a});
  const Value sums = column_sums(c, {magnitude(a).as(DType::float32)}).real;
  const Value squarings = reduce_over(
      c, Op::maximum, sums, {{sums.rank() - 1}, true}, DType::float32, [](const Value& norm) {
        return where(norm < infinity, maximum(ceil(log(2 * norm) / std::numbers::ln2), 0), 0);
      });
  const Value most = reduce_over(c, Op::maximum, squarings, Axes::all(squarings), DType::float32);
  const Matrices root = taylor_exponential(c, stored_matrices(c, a * Complex{exp2(-squarings)}));
  const auto square = [&](const Expr& number, const Matrices& x) {
    return std::pair(either_of(Value(number) < squarings, matrix_product(c, x, x), x),
                     Value(number + 1) < most);
  };
  return matrix_results(a, {iterated(c, most > 0, root, square)});
}

}  // namespace

void add_matrix_exp(Table& table) {
  table.add_real_or_complex("aten.linalg_matrix_exp aten.matrix_exp", matrix_exp);
}

}  // namespace pumice::ops
