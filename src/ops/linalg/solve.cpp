// Inverses, determinants and linear systems, by LU and Cholesky factors.

#include <algorithm>
#include <ranges>

#include "ops/elementwise/math.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// LAPACK's `info`: the position of the first `failure` on a diagonal, counted from 1, or else 0.
Value first_failure(Call& c, const Value& failure) {
  constexpr int none = std::numeric_limits<int32_t>::max();
  const Value position = c.generate({failure.size(-1)}, DType::int32,
                                    [](const Index& i) { return Term::index(i[0] + 1); });
  return reduce_over(c, Op::minimum, where(failure, position, none), {{failure.rank() - 1}},
                     DType::int32,
                     [](const Value& first) { return where(first == none, 0, first); });
}

Value first_zero_on_diagonal(Call& c, const Matrices& a) {
  return first_failure(c, is_origin(diagonal_of(c, a)));
}

/// A result in the dtype of `like`, and for each of its matrices an `info`, which is 0 on success.
struct Attempt {
  Matrices like;
  Matrices result;
  Value info;
  const char* failure = "a matrix is singular";

  /// If it `raises`, a call is an InputError unless all matrices succeed.
  Results finish(Call& c, bool raises) const {
    Shape shape = info.shape();
    shape.resize(result.real.rank(), 1);
    Matrices x = result;
    if (raises) x.real = unless_fault(c, x.real, reshape(info, shape) != 0, failure);
    return matrix_results(like, {x});
  }
};

/// The row at or below `k` that has the largest element in column `k`, as LAPACK measures them.
Value pivot_row(Call& c, const Matrices& work, int64_t k) {
  const Shape batch = batch_of(work.real.shape());
  if (k + 1 == row_count(work)) return c.full(batch, DType::int64, k);
  const Value sizes = is_real(work) ? abs(work.real) : abs(work.real) + abs(work.imag);
  return first_extreme(c, Op::maximum, batch, {sizes.size(-2) - k}, [&](auto& b, auto& i) {
    return IndexedElement{sizes.at(with_matrix(b, i[0] + k, k)), i[0] + k};
  });
}

/// Where `row` is after rows `k` and `pivot` have been swapped.
Term swapped_row(const Term& row, int64_t k, const Term& pivot) {
  const Term own = Term::index(k);
  return select(apply(Op::equal, Terms{row, own}), pivot,
                select(apply(Op::equal, Terms{row, pivot}), own, row));
}

/// Swaps the pivot into row `k` and clears the column below it, which then keeps the multipliers.
/// The last column of `work` records the pivots, and takes no part.
Matrices eliminate_column(Call& c, const Matrices& work, int64_t k) {
  const Value pivots = pivot_row(c, work, k).to(DType::int32);
  const Expr rows = work.real.size(-2);
  const Expr columns = work.real.size(-1);
  const auto with_rows = [&](const Expr& count, const auto& source) {
    return each_part(work, [&](const Value& x) {
      return remap(c, x, with_matrix(pivots.shape(), count, columns), [&](const Index& i) {
        const Term row = source(Term::index(i.end()[-2]), pivots.at(batch_of(i)));
        return with_matrix(batch_of(i), Expr::data(row, rows), i.back());
      });
    });
  };
  const Matrices top = with_rows(1, [](const Term&, const Term& pivot) { return pivot; });
  const Matrices own = with_rows(rows, [&](auto row, auto p) { return swapped_row(row, k, p); });
  const auto mask = [&](const auto& holds) { return matrix_mask(c, rows, columns, holds); };

  const Matrices lead = columns_of(top, k);
  const Matrices factors = either_of(is_origin(lead), {0}, columns_of(own, k) / lead);
  const Matrices below =
      either_of(mask([&](auto&, auto& j) { return equal(j, k); }), factors, own - factors * top);
  const Matrices next = either_of(
      mask([&](auto& i, auto& j) { return both(less(k, i), less_equal(k, j)); }), below, own);
  const Matrices record = either_of(mask([&](auto& i, auto&) { return equal(i, k); }),
                                    {reshape(pivots, with_matrix(pivots.shape(), 1, 1))}, work);
  return stored_matrices(
      c, either_of(mask([&](auto&, auto& j) { return equal(j, columns - 1); }), record, next));
}

/// P A = L U, by Gaussian elimination with partial pivoting.
struct Elimination {
  /// L below the diagonal, and U on and above it.
  Matrices lu;
  /// The right-hand sides after the same steps.
  Matrices sides;
  /// The row, from 0, that each row was swapped with in its turn.
  Value pivots;
};

Elimination eliminate(Call& c, const Matrices& a, const Matrices& b) {
  const Value no_pivots =
      c.full(with_matrix(batch_of(a.real.shape()), row_count(a), 1), DType::float32, 0);
  Matrices work = stored_matrices(c, joined_columns(c, {a, b, {no_pivots}}));
  const int64_t steps = std::min(row_count(a), column_count(a));
  for (int64_t k = 0; k < steps; ++k) work = eliminate_column(c, work, k);
  const Value record = rows_of(columns_of(work, work.real.size(-1) - 1), 0, steps).real;
  return {columns_of(work, 0, a.real.size(-1)), columns_of(work, a.real.size(-1), b.real.size(-1)),
          reshape(record, erased(record.shape(), record.rank() - 1)).to(DType::int32)};
}

Elimination eliminate(Call& c, const Matrices& a) { return eliminate(c, a, columns_of(a, 0, 0)); }

enum class Triangle { lower, upper };

/// Solves `t` X = `x` by substitution. The other triangle of `t` does not count.
Matrices solve_triangular(Call& c, Matrices t, Matrices x, Triangle triangle,
                          bool unit_diagonal = false) {
  broadcast_batches(c, t, x);
  const bool upper = triangle == Triangle::upper;
  const int64_t n = row_count(t);
  for (int64_t step = 0; step < n; ++step) {
    const int64_t k = upper ? n - 1 - step : step;
    const Matrices solved = unit_diagonal ? rows_of(x, k) : rows_of(x, k) / entry_of(t, k, k);
    const Value is_open =
        matrix_mask(c, n, 1, [&](auto& i, auto&) { return upper ? less(i, k) : less(k, i); });
    const Value is_solved = matrix_mask(c, n, 1, [&](auto& i, auto&) { return equal(i, k); });
    x = stored_matrices(
        c, either_of(is_open, x - columns_of(t, k) * solved, either_of(is_solved, solved, x)));
  }
  return x;
}

Attempt solve_system(Call& c, Matrices a, Matrices b) {
  broadcast_batches(c, a, b);
  const Elimination steps = eliminate(c, a, b);
  return {a, solve_triangular(c, steps.lu, steps.sides, Triangle::upper),
          first_zero_on_diagonal(c, steps.lu)};
}

Matrices sole_matrices(Call& c) { return square_matrices(c, c.has("A") ? "A" : "self"); }

Attempt inverse(Call& c) {
  const Matrices a = sole_matrices(c);
  return solve_system(c, a, identity_matrices(c, a.real.shape()));
}

/// PyTorch tells vectors from matrices by their sizes, so those of the export decide.
bool has_vectors(Call& c, const Value& a, const Value& b) {
  if (b.rank() == 1 || b.rank() + 1 != a.rank()) return b.rank() == 1;
  const aten::Example* first = c.example("A");
  const aten::Example* second = c.example("B");
  const auto front = std::views::take(b.rank());
  const bool vectors = first && second
                           ? std::ranges::equal(second->sizes | front, first->sizes | front)
                           : b.shape() == erased(a.shape(), a.rank() - 1);
  Expr same = 1;
  for (int d = 0; d < b.rank(); ++d) same = both(same, equal(a.size(d), b.size(d)));
  c.require(vectors ? same : negate(same),
            "at these sizes B is not the kind of operand, vectors or a matrix, that it was in "
            "the export; give it as many dimensions as A");
  return vectors;
}

Attempt linalg_solve(Call& c) {
  const Matrices a = square_matrices(c, "A");
  const Matrices b = complex_operand(c, "B");
  const bool left = c.flag("left", true);
  const bool vectors = has_vectors(c, a.real, b.real);
  const Matrices sides = each_part(b, [&](const Value& x) {
    return vectors ? read(unsqueeze_view(x.shape(), x.rank()), x) : x;
  });
  Attempt x = left ? solve_system(c, a, sides) : solve_system(c, transposed(a), transposed(sides));
  x.result = each_part(left ? x.result : transposed(x.result), [&](const Value& part) {
    return vectors ? reshape(part, erased(part.shape(), part.rank() - 1)) : part;
  });
  return x;
}

Attempt cholesky(Call& c) {
  const Matrices a = square_matrices(c, "self");
  const bool upper = c.flag("upper", false);
  const int64_t n = row_count(a);
  const auto mask = [&](const auto& holds) { return matrix_mask(c, n, n, holds); };
  Matrices work = upper ? adjoint(a) : a;
  for (int64_t k = 0; k < n; ++k) {
    const Matrices root = {sqrt(entry_of(work, k, k).real)};
    const Matrices column = columns_of(work, k) / root;
    const Matrices next =
        either_of(mask([&](auto&, auto& j) { return equal(j, k); }),
                  either_of(mask(equal), root, column), work - column * adjoint(column));
    const Value is_done = mask([&](auto&, auto& j) { return less(j, k); });
    const Value is_above = mask([](auto& i, auto& j) { return less(i, j); });
    work = stored_matrices(c, either_of(is_above, {0}, either_of(is_done, work, next)));
  }
  return {a, upper ? adjoint(work) : work, first_failure(c, ~(diagonal_of(c, work).real > 0)),
          "a matrix is not positive-definite"};
}

/// Solves L Lᴴ X = B, given L or, with the argument "upper", Lᴴ.
Matrices solve_with_cholesky(Call& c, const Matrices& factor, const Matrices& b) {
  const Matrices lower = c.flag("upper", false) ? adjoint(factor) : factor;
  const Matrices half = solve_triangular(c, lower, b, Triangle::lower);
  return solve_triangular(c, adjoint(lower), half, Triangle::upper);
}

Attempt cholesky_inverse(Call& c) {
  const Matrices factor = square_matrices(c, "self");
  return {factor, solve_with_cholesky(c, factor, identity_matrices(c, factor.real.shape())),
          first_zero_on_diagonal(c, factor)};
}

/// The diagonal of U, negated where rows were swapped. Its product is the determinant.
Complex determinant_factors(Call& c, const Matrices& a) {
  const Elimination steps = eliminate(c, a);
  const Complex diagonal = diagonal_of(c, steps.lu);
  const Value own =
      c.generate({a.real.size(-1)}, DType::int32, [](const Index& i) { return Term::index(i[0]); });
  return either_of(steps.pivots == own, diagonal, -diagonal);
}

struct LogDeterminant {
  Complex sign;
  /// The logarithm of its size.
  Value size;

  static LogDeterminant of(Call& c, const Matrices& a) {
    const Complex factors = determinant_factors(c, a);
    const Axes last = {{factors.real.rank() - 1}};
    return {product(c, direction_of(factors), last),
            sum(c, log(magnitude(factors)), last).as(a.real.dtype())};
  }
};

Results followed_by(Results results, const Values& more) {
  results.list.insert(results.list.end(), more.begin(), more.end());
  return results;
}

/// The operator that raises an error where a matrix fails.
Operator raising(Attempt (*attempt)(Call&)) {
  return [attempt](Call& c) { return attempt(c).finish(c, true); };
}

/// The `_ex` form, which raises one only on request, and returns `info`.
Operator reporting(Attempt (*attempt)(Call&)) {
  return [attempt](Call& c) {
    const Attempt x = attempt(c);
    return followed_by(x.finish(c, c.flag("check_errors", false)), {x.info});
  };
}

/// Its `info` is that of A, which right-hand sides may have broadcast.
Results solve_with_info(Call& c) {
  Results results = reporting(linalg_solve)(c);
  const Matrices a = square_matrices(c, "A");
  if (std::get<Value>(results.list[1]).shape() != batch_of(a.real.shape())) {
    results.list[1] = first_zero_on_diagonal(c, eliminate(c, a).lu);
  }
  return results;
}

/// Private operators also return the factors that their gradients need, from `first` on.
void refuse_saved_factors(Call& c, int first) {
  if (c.wants(first) || c.wants(first + 1)) {
    fail<UnsupportedError>("its LU factors are not supported; use torch.linalg.lu_factor");
  }
}

Elimination pivoted_factors(Call& c, const Matrices& a) {
  if (!c.flag("pivot", true)) fail<UnsupportedError>("it always pivots");
  return eliminate(c, a);
}

Results lu_factor(Call& c, bool raises) {
  const Matrices a = small_matrices(c, "A");
  const Elimination steps = pivoted_factors(c, a);
  const Attempt attempt = {a, steps.lu, first_zero_on_diagonal(c, steps.lu)};
  return followed_by(attempt.finish(c, c.flag("check_errors", raises)),
                     {steps.pivots + 1, attempt.info});
}

/// The P of A = P L U, for matrices of `rows` and for `pivots` that count from 0.
Matrices permutation_matrices(Call& c, const Value& pivots, int64_t rows) {
  constexpr int swaps_per_dispatch = 16;
  const int last = pivots.rank() - 1;
  const int fault = c.fault("a pivot is not a row of the matrix");
  Value places = c.generate(replaced(pivots.shape(), last, rows), DType::int32,
                            [](const Index& i) { return Term::index(i.back()); });
  const int64_t count = Call::fixed(pivots.size(-1), "the number of pivots");
  if (count > rows) fail<FormatError>("{} rows cannot have {} pivots", rows, count);
  for (int64_t k = 0; k < count; ++k) {
    places = c.generate(places.shape(), DType::int32, [&](const Index& i) {
      return swapped_row(places.at(i), k, check(pivots.at(replaced(i, last, k)), 0, rows, fault));
    });
    if (k % swaps_per_dispatch == 0 || k + 1 == count) places = c.store(places);
  }
  return {c.generate(inserted(places.shape(), last + 1, rows), DType::float32, [&](const Index& i) {
    return apply(Op::equal, Terms{places.at(erased(i, last + 1)), Term::index(i.back())});
  })};
}

/// P, L and U.
std::vector<Matrices> unpacked_factors(Call& c, const Matrices& lu, const Value& pivots) {
  const int64_t rows = row_count(lu);
  const int64_t inner = std::min(rows, column_count(lu));
  const Matrices left = columns_of(lu, 0, inner);
  return {permutation_matrices(c, pivots, rows),
          either_of(matrix_mask(c, rows, inner, less_equal),
                    identity_matrices(c, left.real.shape()), left),
          upper_triangle(c, rows_of(lu, 0, inner))};
}

Value pivots_named(Call& c, Call::Name name) {
  const Value pivots = c.tensor(name);
  Call::require_rank(pivots, 1, pivots.rank());
  return pivots.to(DType::int32) - 1;
}

Results lu_unpack(Call& c) {
  const Matrices lu = small_matrices(c, "LU_data");
  std::vector<Matrices> factors = unpacked_factors(c, lu, pivots_named(c, "LU_pivots"));
  const Matrices nothing = {c.full({0}, DType::float32, 0)};
  if (!c.flag("unpack_pivots", true)) factors[0] = nothing;
  if (!c.flag("unpack_data", true)) factors[1] = factors[2] = nothing;
  return matrix_results(lu, factors);
}

Operator lu_solve(Call::Name factors, Call::Name pivots, Call::Name sides) {
  return [=](Call& c) {
    const Matrices lu = square_matrices(c, factors);
    const Matrices p = permutation_matrices(c, pivots_named(c, pivots), row_count(lu));
    // X A = B is Aᴴ Xᴴ = Bᴴ.
    const bool left = c.flag("left", true);
    Matrices x = left ? complex_operand(c, sides) : adjoint(complex_operand(c, sides));
    if (c.flag("adjoint", false) == left) {
      x = solve_triangular(c, adjoint(lu), x, Triangle::lower);
      x = matrix_product(c, p, solve_triangular(c, adjoint(lu), x, Triangle::upper, true));
    } else {
      x = solve_triangular(c, lu, matrix_product(c, transposed(p), x), Triangle::lower, true);
      x = solve_triangular(c, lu, x, Triangle::upper);
    }
    return matrix_results(lu, {left ? x : adjoint(x)});
  };
}

Triangle triangle_of(bool upper) { return upper ? Triangle::upper : Triangle::lower; }

Results linalg_solve_triangular(Call& c) {
  const Matrices t = square_matrices(c, "self");
  const bool left = c.flag("left", true);
  const auto turned = [&](const Matrices& x) { return left ? x : transposed(x); };
  const Matrices x =
      solve_triangular(c, turned(t), turned(complex_operand(c, "B")),
                       triangle_of(c.flag("upper") == left), c.flag("unitriangular", false));
  return matrix_results(t, {turned(x)});
}

Results triangular_solve(Call& c) {
  Matrices t = square_matrices(c, "A");
  Matrices b = complex_operand(c, "self");
  broadcast_batches(c, t, b);
  const bool flips = c.flag("transpose", false);
  const Matrices x =
      solve_triangular(c, flips ? transposed(t) : t, b, triangle_of(c.flag("upper", true) != flips),
                       c.flag("unitriangular", false));
  return matrix_results(t, {x, t});
}

void add_determinants(Table& table) {
  table.add_real_or_complex("aten.linalg_det aten.det aten._linalg_det", [](Call& c) {
    refuse_saved_factors(c, 1);
    const Matrices a = sole_matrices(c);
    return matrix_results(a, {product(c, determinant_factors(c, a), {{a.real.rank() - 2}})});
  });
  table.add_real_or_complex("aten.linalg_slogdet aten.slogdet aten._linalg_slogdet", [](Call& c) {
    refuse_saved_factors(c, 2);
    const Matrices a = sole_matrices(c);
    const auto [sign, size] = LogDeterminant::of(c, a);
    return followed_by(matrix_results(a, {sign}), {size});
  });
  table.add_real_or_complex("aten.logdet", [](Call& c) {
    const Matrices a = sole_matrices(c);
    const auto [sign, size] = LogDeterminant::of(c, a);
    return matrix_results(a, {is_real(a) ? Complex{where(sign.real < 0, not_a_number, size)}
                                         : Complex{size, atan2(sign.imag, sign.real)}});
  });
}

void add_lu(Table& table) {
  table.add_real_or_complex("aten.linalg_lu_factor", [](Call& c) { return lu_factor(c, true); });
  table.add_real_or_complex("aten.linalg_lu_factor_ex",
                            [](Call& c) { return lu_factor(c, false); });
  table.add_real_or_complex("aten.linalg_lu", [](Call& c) {
    const Matrices a = small_matrices(c, "A");
    const Elimination steps = pivoted_factors(c, a);
    return matrix_results(a, unpacked_factors(c, steps.lu, steps.pivots));
  });
  table.add_real_or_complex("aten.lu_unpack", lu_unpack);
  table.add_real_or_complex("aten.linalg_lu_solve", lu_solve("LU", "pivots", "B"));
  table.add_real_or_complex("aten.lu_solve", lu_solve("LU_data", "LU_pivots", "self"));
}

}  // namespace

void add_solve(Table& table) {
  add_determinants(table);
  add_lu(table);
  table.add_real_or_complex("aten.linalg_inv aten.inverse", raising(inverse));
  table.add_real_or_complex("aten.linalg_inv_ex", reporting(inverse));
  table.add_real_or_complex("aten.linalg_solve", raising(linalg_solve));
  table.add_real_or_complex("aten.linalg_solve_ex", solve_with_info);
  table.add_real_or_complex("aten._linalg_solve_ex", [](Call& c) {
    refuse_saved_factors(c, 1);
    Results results = solve_with_info(c);
    results.list.insert(results.list.begin() + 1, 2, Value(0));
    return results;
  });
  table.add_real_or_complex("aten.linalg_solve_triangular", linalg_solve_triangular);
  table.add_real_or_complex("aten.triangular_solve", triangular_solve);

  table.add_real_or_complex("aten.linalg_cholesky aten.cholesky", raising(cholesky));
  table.add_real_or_complex("aten.linalg_cholesky_ex", reporting(cholesky));
  table.add_real_or_complex("aten.cholesky_inverse", raising(cholesky_inverse));
  table.add_real_or_complex("aten.cholesky_solve", [](Call& c) {
    const Matrices factor = square_matrices(c, "input2");
    return matrix_results(factor, {solve_with_cholesky(c, factor, complex_operand(c, "self"))});
  });
}

}  // namespace pumice::ops
