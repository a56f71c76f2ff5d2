#pragma once

#include "ops/complex/algebra.hpp"

// Batches of small matrices, real or complex. Their algorithms are unrolled: each column takes a
// few dispatches, which serve the whole batch. Rows, columns and the numbers that belong to a
// matrix keep both of its dimensions, so that they broadcast against it.
namespace pumice::ops {

/// The parts have one shape. Real matrices cost no more than a Value does.
using Matrices = Complex;

/// Read arguments. The number of rows is known at load.
Matrices small_matrices(Call& call, Call::Name name);
Matrices square_matrices(Call& call, Call::Name name);

/// A shape or an index without its last two entries.
Shape batch_of(const Shape& shape);
Shape with_matrix(Shape batch, const Expr& rows, const Expr& columns);
int64_t row_count(const Matrices& a);
int64_t column_count(const Matrices& a);
/// Broadcasts to this batch.
Matrices in_batch(Call& call, const Matrices& a, const Shape& batch);
/// Gives `a` and the right-hand sides `b` the same batch dimensions.
void broadcast_batches(Call& call, Matrices& a, Matrices& b);

/// One matrix of bools, from a condition on the row and the column.
Value matrix_mask(Call& call, const Expr& rows, const Expr& columns,
                  const std::function<Expr(const Expr& i, const Expr& j)>& holds);
Matrices identity_matrices(Call& call, const Shape& shape);
/// Zeros below the diagonal.
Matrices upper_triangle(Call& call, const Matrices& a);

Matrices rows_of(const Matrices& a, const Expr& first, const Expr& count = 1);
Matrices columns_of(const Matrices& a, const Expr& first, const Expr& count = 1);
Matrices entry_of(const Matrices& a, const Expr& row, const Expr& column);
/// As vectors.
Complex diagonal_of(Call& call, const Matrices& a);
Matrices transposed(const Matrices& a);
Matrices adjoint(const Matrices& a);
/// Side by side.
Matrices joined_columns(Call& call, const std::vector<Matrices>& parts);

/// In float32.
Matrices stored_matrices(Call& call, const Matrices& a);
Matrices matrix_product(Call& call, const Matrices& a, const Matrices& b);
/// Each column's sum, as a row.
Matrices column_sums(Call& call, const Matrices& a);
/// A power of two near each matrix's largest element. Divided by it, no square overflows.
Value scale_of(Call& call, const Matrices& a);

/// What one round of a loop leaves: new matrices, and whether another round follows.
using MatrixRound = std::function<std::pair<Matrices, Value>(const Expr& number, const Matrices&)>;
/// `while_loop` for matrices.
Matrices iterated(Call& call, const Value& enters, const Matrices& start, const MatrixRound& round);

/// The results of an operator, in the dtype of `like`.
Results matrix_results(const Matrices& like, const std::vector<Matrices>& results);

}  // namespace pumice::ops
