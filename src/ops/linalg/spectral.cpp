// Singular values and what follows from them, by Jacobi's one-sided method: pairs of columns are
// rotated until all are orthogonal. Their lengths are then the singular values.

#include <cfloat>
#include <cmath>

#include "ops/elementwise/math.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {
namespace {

Value squared_lengths(Call& c, const Matrices& a) {
  return column_sums(c, {squared_magnitude(a)}).real;
}

/// Makes the first `rows` of each two columns orthogonal whose numbers add up to `step`, modulo
/// their count. So a sweep over all steps meets each pair once.
Matrices rotate_pairs(Call& c, const Matrices& work, int64_t rows, int64_t step) {
  const Expr n = work.real.size(-1);
  const auto partner = [&](const Expr& j) { return (step + n - j) % n; };
  const auto of_partners = [&](const Value& x) {
    return remap(c, x, x.shape(),
                 [&](const Index& i) { return replaced(i, x.rank() - 1, partner(i.back())); });
  };
  const Matrices others = each_part(work, of_partners);
  const Matrices overlap = column_sums(c, rows_of(conjugate(others) * work, 0, rows));
  const Value lengths = squared_lengths(c, rows_of(work, 0, rows));
  const Value gap = lengths - of_partners(lengths);
  const Value is_first = matrix_mask(c, 1, n, [&](auto&, auto& j) { return less(j, partner(j)); });
  const Value is_alone = matrix_mask(c, 1, n, [&](auto&, auto& j) { return equal(j, partner(j)); });

  const Value divisor = abs(gap) + hypot(gap, 2 * magnitude(overlap));
  const Value sign = where(where(gap == 0, is_first, gap > 0), 2.0, -2.0);
  const Matrices tangent =
      either_of(is_alone | (divisor < 1e-30), {0}, overlap * Complex{sign / divisor});
  return stored_matrices(
      c, (work + tangent * others) * Complex{rsqrt(1 + squared_magnitude(tangent))});
}

/// How many pairs of columns are not orthogonal. Those that are only rounding errors do not count.
Value oblique_pairs(Call& c, const Matrices& a) {
  const Value lengths = sqrt(squared_lengths(c, a));
  const Value across = transposed(Matrices{lengths}).real;
  const Value overlaps = magnitude(matrix_product(c, adjoint(a), a));
  const Value is_oblique = (overlaps > 1e-6 * lengths * across) &
                           (minimum(lengths, across) > 1e-10) &
                           ~matrix_mask(c, lengths.size(-1), lengths.size(-1), equal);
  return sum(c, is_oblique.to(DType::int32), Axes::all(is_oblique));
}

/// Rotates until the columns of the first `rows` are orthogonal. Elements must be at most about 1.
Matrices orthogonalized(Call& c, const Matrices& work, int64_t rows) {
  // Convergence is quadratic, and takes about 10 for the largest matrices.
  constexpr int most_sweeps = 30;
  constexpr int64_t most_columns = 128;
  const int64_t n = column_count(work);
  if (n > most_columns) fail<UnsupportedError>("one size must be at most {}", most_columns);
  if (n <= 1 || numel(work.real.shape()) == 0) return work;
  return iterated(c, Value(Number::boolean(1), &c), work, [&](const Expr& sweep, Matrices x) {
    for (int64_t step = 0; step < n; ++step) x = rotate_pairs(c, x, rows, step);
    const Value has_time = Number::boolean(less(sweep + 1, most_sweeps));
    return std::pair(x, (oblique_pairs(c, rows_of(x, 0, rows)) > 0) & has_time);
  });
}

/// Both sizes are known at load, but only the smaller is limited.
Matrices any_matrices(Call& c, Call::Name name) {
  const Matrices a = complex_operand(c, name);
  Call::require_rank(a.real, 2, a.real.rank());
  c.keep_digits();
  return a;
}

bool is_wide(const Matrices& a) { return row_count(a) < column_count(a); }

/// The Hermitian matrices that have one triangle of `a`.
Matrices hermitian_of(Call& c, const Matrices& a, bool upper = false) {
  c.require(equal(a.real.size(-2), a.real.size(-1)), "the matrix is not square");
  const auto mask = [&](const auto& holds) {
    return matrix_mask(c, a.real.size(-2), a.real.size(-1), holds);
  };
  const Value is_upper = mask(less_equal);
  return either_of(mask(equal), {a.real}, either_of(upper ? is_upper : ~is_upper, a, adjoint(a)));
}

/// The rows `x` as sorted vectors.
Value sorted_vectors(Call& c, const Value& x, bool descending) {
  const Value vectors = c.store(reshape(x, erased(x.shape(), x.rank() - 2)));
  const int last = vectors.rank() - 1;
  return reordered(c, vectors, last, sorting_order(c, vectors, last, descending));
}

/// As a row, in any order.
Value singular_values(Call& c, const Matrices& a) {
  const Matrices tall = is_wide(a) ? adjoint(a) : a;
  const Value scale = scale_of(c, tall);
  const Matrices columns = orthogonalized(c, tall / Complex{scale}, row_count(tall));
  return sqrt(squared_lengths(c, columns)) * scale;
}

Value svdvals(Call& c, Call::Name name) {
  c.ignore({"driver", "full_matrices", "compute_uv"});
  const Matrices a = any_matrices(c, name);
  return sorted_vectors(c, singular_values(c, a), true).as(a.real.dtype());
}

void refuse_vectors(bool are_wanted) {
  if (!are_wanted) return;
  fail<UnsupportedError>(
      "its vectors are not supported, as PyTorch leaves their signs open; svdvals, eigvalsh and "
      "pinv are");
}

/// Shifted to be positive-definite, a matrix has its eigenvectors for singular vectors.
Value eigvalsh(Call& c, Call::Name name) {
  const Matrices given = square_matrices(c, name);
  const std::string triangle = c.text("UPLO", "L");
  const Matrices whole = hermitian_of(c, given, triangle == "U" || triangle == "u");
  const Value scale = scale_of(c, whole);
  const Matrices a = stored_matrices(c, whole / Complex{scale});
  const Value sizes = squared_magnitude(a);
  const Value bound = sqrt(sum(c, sizes, Axes::from(sizes.rank() - 2, sizes, true)));
  const Matrices shift = identity_matrices(c, sizes.shape()) * Complex{maximum(1.25 * bound, 1)};
  const Matrices v = orthogonalized(c, a + shift, row_count(a));
  const Value quotients =
      column_sums(c, {(conjugate(v) * matrix_product(c, a, v)).real}).real / squared_lengths(c, v);
  return sorted_vectors(c, quotients * scale, false).as(given.real.dtype());
}

Matrices possibly_hermitian(Call& c) {
  const Matrices a = any_matrices(c, c.has("input") ? "input" : "self");
  return c.flag("hermitian", false) ? hermitian_of(c, a) : a;
}

/// Which of the singular values of `a` are above the call's tolerances.
Value are_significant(Call& c, const Matrices& a, const Value& values) {
  const auto tolerance = [&](Call::Name name, const Value& fallback) {
    const Value x = c.tensor(name, fallback).as(DType::float32);
    return x.rank() == 0 ? x : reshape(x, with_matrix(x.shape(), 1, 1));
  };
  const Value absolute = tolerance(c.has("tol") ? "tol" : "atol", 0.0);
  const double rounding =
      FLT_EPSILON * static_cast<double>(std::max(row_count(a), column_count(a)));
  const Value usual = c.node().op.starts_with("aten.pinverse") ? Value(1e-15)
                      : c.has("tol") ? Value(0.0)
                                     : where(c.tensor("atol", 0.0) > 0, 0.0, rounding);
  const Value relative = tolerance(c.has("rcond") ? "rcond" : "rtol", usual);
  const Value top =
      reduce_over(c, Op::maximum, values, {{values.rank() - 1}, true}, DType::float32);
  return values > maximum(absolute, relative * top);
}

Value matrix_rank(Call& c) {
  const Matrices a = possibly_hermitian(c);
  const Value counted = are_significant(c, a, singular_values(c, a));
  return reduce_over(c, Op::add, counted, Axes::from(counted.rank() - 2, counted), DType::int64);
}

/// With A V = U S, it is V S⁻² (U S)ᴴ. An identity below A turns into V.
Results pseudo_inverse(Call& c) {
  const Matrices a = possibly_hermitian(c);
  const Matrices wide = is_wide(a) ? a : adjoint(a);
  const int64_t n = row_count(wide);
  const int64_t rows = column_count(wide);
  const Value scale = scale_of(c, a);
  const Matrices identity = identity_matrices(c, with_matrix(batch_of(a.real.shape()), n, n));
  const Matrices work =
      orthogonalized(c, adjoint(joined_columns(c, {wide / Complex{scale}, identity})), rows);
  const Matrices columns = rows_of(work, 0, rows);
  const Value squares = squared_lengths(c, columns);
  const Value weights = where(are_significant(c, a, sqrt(squares) * scale), 1 / squares, 0);
  const Matrices left = stored_matrices(c, rows_of(work, rows, n) * Complex{weights});
  const Matrices x = matrix_product(c, left, adjoint(columns)) / Complex{scale};
  return matrix_results(a, {is_wide(a) ? adjoint(x) : x});
}

/// The norm of this order over two `axes`, which are the rows' and then the columns'.
Value matrix_norm(Call& c, const Complex& z, double order, const Axes& axes) {
  std::vector<int> dims = sequence(0, z.real.rank());
  std::erase_if(dims, [&](int d) { return d == axes.dims[0] || d == axes.dims[1]; });
  dims.insert(dims.end(), axes.dims.begin(), axes.dims.end());
  const Matrices a = each_part(z, [&](const Value& x) { return permute(x, dims); });
  const double size = std::abs(order);
  if (size != 1 && size != 2 && size != infinity) fail<FormatError>("there is no such norm");
  if (size == 2) c.keep_digits();
  const Value row = size == 2 ? singular_values(c, a)
                              : column_sums(c, {magnitude(size == 1 ? a : transposed(a))}).real;
  const Axes both_sides = Axes::from(row.rank() - 2, row);
  const Value norms = order > 0 ? reduce_over(c, Op::maximum, row, both_sides, z.real.dtype(), relu)
                                : reduce_over(c, Op::minimum, row, both_sides, z.real.dtype());
  const Shape kept = replaced(replaced(z.real.shape(), axes.dims[0], 1), axes.dims[1], 1);
  return axes.keep ? reshape(norms, kept) : norms;
}

Value linalg_norm(Call& c) {
  const Complex z = each_part(complex_operand(c, "self"),
                              [&](const Value& x) { return x.to(c.dtype("dtype", x.dtype())); });
  const Axes axes = Axes::of(c, z.real);
  if (c.has("ord") && axes.dims.size() == 2) return matrix_norm(c, z, c.constant("ord"), axes);
  return vector_norm(c, is_real(z) ? z.real : magnitude(z), c.constant("ord", 2), axes);
}

}  // namespace

void add_spectral(Table& table) {
  table.add_real_or_complex("aten.linalg_svdvals", [](Call& c) { return svdvals(c, "A"); });
  table.add_real_or_complex("aten._linalg_svd aten.linalg_svd", [](Call& c) {
    refuse_vectors(c.wants(0) || c.wants(2));
    return Values{0, svdvals(c, "A")};
  });
  table.add_real_or_complex("aten.linalg_eigvalsh", [](Call& c) { return eigvalsh(c, "self"); });
  table.add_real_or_complex("aten._linalg_eigh aten.linalg_eigh", [](Call& c) {
    refuse_vectors(c.wants(1));
    c.ignore({"compute_v"});
    return eigvalsh(c, c.has("A") ? "A" : "self");
  });
  table.add_real_or_complex(
      "aten.linalg_pinv.default|atol_rtol_tensor|atol_rtol_float|rcond_tensor aten.pinverse",
      pseudo_inverse);
  table.add_real_or_complex(
      "aten.linalg_matrix_rank.default|atol_rtol_tensor|atol_rtol_float|tol_tensor", matrix_rank);
  table.add_real_or_complex("aten.linalg_norm", linalg_norm);
}

}  // namespace pumice::ops
