// Inverses, determinants and linear systems of small matrices, in batches of any size. Elimination
// is unrolled: each column takes a dispatch or two, which serve the whole batch.

#include <algorithm>
#include <ranges>

#include "ops/elementwise/math.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// Beyond this, a blocked algorithm would be needed.
constexpr int64_t largest_order = 128;

Shape leading(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape with_matrix(Shape batch, const Expr& rows, const Expr& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// An element of the matrix of `x` that stands at `batch`.
Term entry(const Value& x, const Index& batch, const Expr& row, const Expr& column) {
  return x.at(with_matrix(batch, row, column));
}

using Entry = std::function<Term(const Index& batch, const Expr& row, const Expr& column)>;

Value matrices(Call& c, const Shape& shape, const Entry& formula) {
  return c.generate(shape, DType::float32,
                    [&](const Index& i) { return formula(leading(i), i.end()[-2], i.back()); });
}

Term holds(const Expr& condition) { return Term::index(condition, DType::boolean); }

int64_t order_of(const Value& a) { return Call::fixed(a.size(-2), "the size of the matrix"); }

/// Reads an argument that is a batch of matrices.
Value small_matrices(Call& c, Call::Name name) {
  const Value a = c.tensor(name);
  Call::require_rank(a, 2, a.rank());
  if (!is_float(a.dtype())) fail<FormatError>("it needs floats, not {}", name_of(a.dtype()));
  if (order_of(a) > largest_order) {
    fail<UnsupportedError>("matrices may have at most {} rows", largest_order);
  }
  c.keep_digits();
  return a;
}

Value square_matrices(Call& c, Call::Name name) {
  const Value a = small_matrices(c, name);
  c.require(equal(a.size(-2), a.size(-1)), "a matrix of {} by {} is not square",
            {a.size(-2), a.size(-1)});
  return a;
}

Value identity_like(Call& c, const Value& a) {
  return matrices(c, a.shape(),
                  [](const Index&, const Expr& i, const Expr& j) { return holds(equal(i, j)); });
}

Value columns_of(const Value& x, const Expr& first, const Expr& count) {
  return read(slice_view(x.shape(), x.rank() - 1, first, count), x);
}

Value diagonal_of(Call& c, const Value& a) {
  return remap(c, a, inserted(leading(a.shape()), a.rank() - 2, min(a.size(-2), a.size(-1))),
               [&](const Index& i) { return inserted(i, a.rank() - 1, i.back()); });
}

/// Gives `a` and `b` the same batch dimensions.
void broadcast_batches(Call& c, Value& a, Value& b) {
  Call::require_rank(b, 2, b.rank());
  c.require(equal(a.size(-1), b.size(-2)), "{} equations have {} right-hand sides",
            {a.size(-1), b.size(-2)});
  const Shape batch = broadcast_shapes(c, leading(a.shape()), leading(b.shape()));
  b = expand(c, b, with_matrix(batch, a.size(-2), b.size(-1)));
  a = expand(c, a, with_matrix(batch, a.size(-2), a.size(-1)));
}

/// LAPACK's `info`: the position of the first `failure` on a diagonal, counted from 1, or else 0.
Value first_failure(Call& c, const Value& failure) {
  constexpr int none = std::numeric_limits<int32_t>::max();
  const Value position = c.generate({failure.size(-1)}, DType::int32,
                                    [](const Index& i) { return Term::index(i[0] + 1); });
  return reduce_over(c, Op::minimum, where(failure, position, none), {{failure.rank() - 1}},
                     DType::int32,
                     [](const Value& first) { return where(first == none, 0, first); });
}

/// A result, and for each of its matrices an `info`, which is 0 on success.
struct Attempt {
  Value result;
  Value info;
  const char* failure;

  /// The result, in calls that are an InputError unless all matrices succeed.
  Value checked(Call& c) const {
    Shape shape = info.shape();
    shape.resize(result.rank(), 1);
    return unless_fault(c, result, reshape(info, shape) != 0, failure);
  }
};

constexpr const char* singular = "a matrix is singular";

/// The row at or below `k` that has the largest element in column `k`.
Value pivot_row(Call& c, const Value& work, int64_t k) {
  const Shape batch = leading(work.shape());
  if (k + 1 == order_of(work)) return c.full(batch, DType::int64, k);
  return first_extreme(c, Op::maximum, batch, {work.size(-2) - k}, [&](auto& b, auto& i) {
    return IndexedElement{apply(Op::abs, Terms{entry(work, b, i[0] + k, k)}), i[0] + k};
  });
}

/// Swaps the pivot into row `k` and clears the column below it, which then keeps the multipliers.
/// The last column of `work` records the pivots, and takes no part.
Value eliminate_column(Call& c, const Value& work, int64_t k) {
  const Value pivots = pivot_row(c, work, k);
  const Expr rows = work.size(-2);
  return c.store(matrices(c, work.shape(), [&](const Index& b, const Expr& i, const Expr& j) {
    const Term pivot = cast(pivots.at(b), DType::int32);
    const Term is_pivot = apply(Op::equal, Terms{pivot, Term::index(i)});
    const Term other = select(is_pivot, static_cast<int>(k), Term::index(i));
    const Expr source = Expr::data(select(holds(equal(i, k)), pivot, other), rows);
    const Expr top = Expr::data(pivot, rows);

    const Term lead = entry(work, b, top, k);
    const Term factor =
        select(apply(Op::equal, Terms{lead, 0.0}), 0.0, entry(work, b, source, k) / lead);
    const Term own = entry(work, b, source, j);
    const Term below = select(holds(equal(j, k)), factor, own - factor * entry(work, b, top, j));
    const Term record = select(holds(equal(i, k)), pivot, entry(work, b, i, j));
    return select(holds(equal(j, work.size(-1) - 1)), record,
                  select(holds(both(less(k, i), less_equal(k, j))), below, own));
  }));
}

/// P A = L U, by Gaussian elimination with partial pivoting.
struct Elimination {
  /// L below the diagonal, and U on and above it.
  Value lu;
  /// The right-hand sides after the same steps.
  Value sides;
  /// The row, from 0, that each row was swapped with in its turn.
  Value pivots;

  Value info(Call& c) const { return first_failure(c, diagonal_of(c, lu) == 0); }

  /// The diagonal of U, negated where rows were swapped. Its product is the determinant.
  Value signed_diagonal(Call& c) const {
    const Value own =
        c.generate({lu.size(-1)}, DType::int32, [](const Index& i) { return Term::index(i[0]); });
    return where(pivots == own, diagonal_of(c, lu), -diagonal_of(c, lu));
  }
};

Elimination eliminate(Call& c, const Value& a, const Value& b) {
  const int last = a.rank() - 1;
  const Value no_pivots = c.full(replaced(a.shape(), last, 1), DType::float32, 0);
  Value work =
      c.store(concatenate(c, {a.as(DType::float32), b.as(DType::float32), no_pivots}, last));
  const int64_t steps = std::min(order_of(a), order_of(transposed(a)));
  for (int64_t k = 0; k < steps; ++k) work = eliminate_column(c, work, k);
  const Value record = read(select_view(work.shape(), last, work.size(-1) - 1), work);
  return {columns_of(work, 0, a.size(-1)), columns_of(work, a.size(-1), b.size(-1)),
          columns_of(record, 0, steps).to(DType::int32)};
}

Elimination eliminate(Call& c, const Value& a) { return eliminate(c, a, columns_of(a, 0, 0)); }

enum class Triangle { lower, upper };

/// Solves `t` X = `x` by substitution. The other triangle of `t` is never read.
Value solve_triangular(Call& c, Value t, Value x, Triangle triangle, bool unit_diagonal = false) {
  broadcast_batches(c, t, x);
  const bool upper = triangle == Triangle::upper;
  for (int64_t step = 0; step < order_of(t); ++step) {
    const int64_t k = upper ? order_of(t) - 1 - step : step;
    x = c.store(matrices(c, x.shape(), [&](const Index& b, const Expr& i, const Expr& j) {
      const Term solved = entry(x, b, k, j) / (unit_diagonal ? 1.0 : entry(t, b, k, k));
      const Term own = entry(x, b, i, j);
      return select(holds(upper ? less(i, k) : less(k, i)), own - entry(t, b, i, k) * solved,
                    select(holds(equal(i, k)), solved, own));
    }));
  }
  return x.as(t.dtype());
}

Attempt solve_system(Call& c, Value a, Value b) {
  broadcast_batches(c, a, b);
  const Elimination steps = eliminate(c, a, b);
  return {solve_triangular(c, steps.lu, steps.sides, Triangle::upper).as(a.dtype()), steps.info(c),
          singular};
}

Attempt inverse(Call& c) {
  const Value a = square_matrices(c, c.has("A") ? "A" : "self");
  return solve_system(c, a, identity_like(c, a));
}

Attempt linalg_solve(Call& c) {
  const Value a = square_matrices(c, "A");
  const Value b = c.tensor("B");
  const bool left = c.flag("left", true);
  // PyTorch tells vectors from matrices by their sizes, so those of the export decide.
  const aten::Example* first = c.example("A");
  const aten::Example* second = c.example("B");
  const bool fits =
      first && second ? std::ranges::equal(second->sizes, first->sizes | std::views::take(b.rank()))
                      : b.shape() == erased(a.shape(), a.rank() - 1);
  const bool vectors = b.rank() == 1 || (b.rank() + 1 == a.rank() && fits);
  if (b.rank() > 1 && b.rank() + 1 == a.rank()) {
    Expr same = 1;
    for (int d = 0; d < b.rank(); ++d) same = both(same, equal(a.size(d), b.size(d)));
    c.require(vectors ? same : negate(same),
              "at these sizes B is not the kind of operand, vectors or a matrix, that it was in "
              "the export; give it as many dimensions as A");
  }
  const Value sides = vectors ? read(unsqueeze_view(b.shape(), b.rank()), b) : b;
  Attempt x = left ? solve_system(c, a, sides) : solve_system(c, transposed(a), transposed(sides));
  if (!left) x.result = transposed(x.result);
  if (vectors) x.result = reshape(x.result, erased(x.result.shape(), x.result.rank() - 1));
  return x;
}

Attempt cholesky(Call& c) {
  const Value a = square_matrices(c, "self");
  const bool upper = c.flag("upper", false);
  Value work = upper ? transposed(a) : a;
  for (int64_t k = 0; k < order_of(a); ++k) {
    work = c.store(matrices(c, a.shape(), [&](const Index& b, const Expr& i, const Expr& j) {
      const Term root = apply(Op::sqrt, Terms{entry(work, b, k, k)});
      const Term own = entry(work, b, i, j);
      const Term column = select(holds(equal(i, k)), root, entry(work, b, i, k) / root);
      const Term rest = own - column * (entry(work, b, j, k) / root);
      return select(holds(less(i, j)), 0.0,
                    select(holds(less(j, k)), own, select(holds(equal(j, k)), column, rest)));
    }));
  }
  return {(upper ? transposed(work) : work).as(a.dtype()),
          first_failure(c, ~(diagonal_of(c, work) > 0)), "a matrix is not positive-definite"};
}

/// Solves L Lᵀ X = B, given L or, with the argument "upper", Lᵀ.
Value solve_with_cholesky(Call& c, const Value& factor, const Value& b) {
  const Value lower = c.flag("upper", false) ? transposed(factor) : factor;
  const Value half = solve_triangular(c, lower, b, Triangle::lower);
  return solve_triangular(c, transposed(lower), half, Triangle::upper);
}

/// The determinant's sign, and the logarithm of its size.
Values signed_log_determinant(Call& c) {
  const Value a = square_matrices(c, c.has("A") ? "A" : "self");
  const Value factors = eliminate(c, a).signed_diagonal(c);
  const Axes last = {{factors.rank() - 1}};
  const Value signs = where(factors > 0, 1.0, where(factors < 0, -1.0, 0.0));
  return {reduce_over(c, Op::mul, signs, last, a.dtype()),
          reduce_over(c, Op::add, log(abs(factors)), last, a.dtype())};
}

Value determinant(Call& c) {
  const Value a = square_matrices(c, c.has("A") ? "A" : "self");
  const Value factors = eliminate(c, a).signed_diagonal(c);
  return reduce_over(c, Op::mul, factors, {{factors.rank() - 1}}, a.dtype());
}

/// The operator that raises an error where a matrix fails.
Operator raising(Attempt (*attempt)(Call&)) {
  return [attempt](Call& c) { return attempt(c).checked(c); };
}

/// The result and `info` of the `_ex` form, which raises one only on request.
Values result_and_info(Call& c, const Attempt& attempt) {
  return {c.flag("check_errors", false) ? attempt.checked(c) : attempt.result, attempt.info};
}

/// As the `info` of A, which right-hand sides may have broadcast.
Values solve_with_info(Call& c) {
  Values results = result_and_info(c, linalg_solve(c));
  const Value a = c.tensor("A");
  if (results[1].shape() != leading(a.shape())) results[1] = eliminate(c, a).info(c);
  return results;
}

/// Private operators also return the factors that their gradients need, from `first` on.
void refuse_saved_factors(Call& c, int first) {
  if (c.wants(first) || c.wants(first + 1)) {
    fail<UnsupportedError>("its LU factors are not supported; use torch.linalg.lu_factor");
  }
}

Values lu_factor(Call& c, bool raises) {
  const Value a = small_matrices(c, "A");
  if (!c.flag("pivot", true)) fail<UnsupportedError>("it always pivots");
  const Elimination steps = eliminate(c, a);
  const Attempt attempt = {steps.lu.as(a.dtype()), steps.info(c), singular};
  return {c.flag("check_errors", raises) ? attempt.checked(c) : attempt.result, steps.pivots + 1,
          attempt.info};
}

Triangle triangle_of(bool upper) { return upper ? Triangle::upper : Triangle::lower; }

Value linalg_solve_triangular(Call& c) {
  const Value t = square_matrices(c, "self");
  const bool upper = c.flag("upper");
  const bool unit = c.flag("unitriangular", false);
  if (c.flag("left", true)) return solve_triangular(c, t, c.tensor("B"), triangle_of(upper), unit);
  return transposed(
      solve_triangular(c, transposed(t), transposed(c.tensor("B")), triangle_of(!upper), unit));
}

Values triangular_solve(Call& c) {
  Value t = square_matrices(c, "A");
  Value b = c.tensor("self");
  broadcast_batches(c, t, b);
  const bool flips = c.flag("transpose", false);
  return {
      solve_triangular(c, flips ? transposed(t) : t, b, triangle_of(c.flag("upper", true) != flips),
                       c.flag("unitriangular", false)),
      t};
}

void add_determinants(Table& table) {
  table.add("aten.linalg_det aten.det aten._linalg_det", [](Call& c) {
    refuse_saved_factors(c, 1);
    return determinant(c);
  });
  table.add("aten.linalg_slogdet aten.slogdet aten._linalg_slogdet", [](Call& c) {
    refuse_saved_factors(c, 2);
    return signed_log_determinant(c);
  });
  table.add("aten.logdet", [](Call& c) {
    const Values parts = signed_log_determinant(c);
    return where(parts[0] < 0, not_a_number, parts[1]);
  });
}

}  // namespace

void add_solve(Table& table) {
  add_determinants(table);
  table.add("aten.linalg_inv aten.inverse", raising(inverse));
  table.add("aten.linalg_inv_ex", [](Call& c) { return result_and_info(c, inverse(c)); });
  table.add("aten.linalg_solve", raising(linalg_solve));
  table.add("aten.linalg_solve_ex", solve_with_info);
  table.add("aten._linalg_solve_ex", [](Call& c) {
    refuse_saved_factors(c, 1);
    const Values results = solve_with_info(c);
    return Values{results[0], 0, 0, results[1]};
  });
  table.add("aten.linalg_lu_factor", [](Call& c) { return lu_factor(c, true); });
  table.add("aten.linalg_lu_factor_ex", [](Call& c) { return lu_factor(c, false); });
  table.add("aten.linalg_solve_triangular", linalg_solve_triangular);
  table.add("aten.triangular_solve", triangular_solve);

  table.add("aten.linalg_cholesky aten.cholesky", raising(cholesky));
  table.add("aten.linalg_cholesky_ex", [](Call& c) { return result_and_info(c, cholesky(c)); });
  table.add("aten.cholesky_solve", [](Call& c) {
    return solve_with_cholesky(c, square_matrices(c, "input2"), c.tensor("self"));
  });
  table.add("aten.cholesky_inverse", [](Call& c) {
    const Value factor = square_matrices(c, "self");
    const Value info = first_failure(c, diagonal_of(c, factor) == 0);
    return Attempt{solve_with_cholesky(c, factor, identity_like(c, factor)), info, singular}
        .checked(c);
  });
}

}  // namespace pumice::ops
