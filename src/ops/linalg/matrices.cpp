#include "ops/linalg/matrices.hpp"

#include <algorithm>

#include "ops/control/steps.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {

Matrices small_matrices(Call& call, Call::Name name) {
  // Beyond this, a blocked algorithm would be needed.
  constexpr int64_t most_rows = 128;
  const Matrices a = complex_operand(call, name);
  Call::require_rank(a.real, 2, a.real.rank());
  if (!is_float(a.real.dtype())) {
    fail<FormatError>("it needs floats, not {}", name_of(a.real.dtype()));
  }
  if (row_count(a) > most_rows) {
    fail<UnsupportedError>("matrices may have at most {} rows", most_rows);
  }
  call.keep_digits();
  return a;
}

Matrices square_matrices(Call& call, Call::Name name) {
  const Matrices a = small_matrices(call, name);
  call.require(equal(a.real.size(-2), a.real.size(-1)), "a matrix of {} by {} is not square",
               {a.real.size(-2), a.real.size(-1)});
  return columns_of(a, 0, a.real.size(-2));
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape with_matrix(Shape batch, const Expr& rows, const Expr& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

int64_t row_count(const Matrices& a) {
  return Call::fixed(a.real.size(-2), "the size of the matrix");
}

int64_t column_count(const Matrices& a) { return row_count(transposed(a)); }

Matrices in_batch(Call& call, const Matrices& a, const Shape& batch) {
  return each_part(a, [&](const Value& x) {
    return expand(call, x, with_matrix(batch, x.size(-2), x.size(-1)));
  });
}

void broadcast_batches(Call& call, Matrices& a, Matrices& b) {
  Call::require_rank(b.real, 2, b.real.rank());
  call.require(equal(a.real.size(-1), b.real.size(-2)), "{} equations have {} right-hand sides",
               {a.real.size(-1), b.real.size(-2)});
  const Shape batch = broadcast_shapes(call, batch_of(a.real.shape()), batch_of(b.real.shape()));
  a = in_batch(call, a, batch);
  b = in_batch(call, rows_of(b, 0, a.real.size(-1)), batch);
}

Value matrix_mask(Call& call, const Expr& rows, const Expr& columns,
                  const std::function<Expr(const Expr& i, const Expr& j)>& holds) {
  return call.generate({rows, columns}, DType::boolean, [&](const Index& i) {
    return Term::index(holds(i[0], i[1]), DType::boolean);
  });
}

Matrices identity_matrices(Call& call, const Shape& shape) {
  return {
      call.full(shape, DType::float32, matrix_mask(call, shape.end()[-2], shape.back(), equal))};
}

Matrices upper_triangle(Call& call, const Matrices& a) {
  return either_of(matrix_mask(call, a.real.size(-2), a.real.size(-1), less_equal), a, {0});
}

Matrices rows_of(const Matrices& a, const Expr& first, const Expr& count) {
  return each_part(a, [&](const Value& x) {
    return read(slice_view(x.shape(), x.rank() - 2, first, count), x);
  });
}

Matrices columns_of(const Matrices& a, const Expr& first, const Expr& count) {
  return each_part(a, [&](const Value& x) {
    return read(slice_view(x.shape(), x.rank() - 1, first, count), x);
  });
}

Matrices entry_of(const Matrices& a, const Expr& row, const Expr& column) {
  return columns_of(rows_of(a, row), column);
}

Complex diagonal_of(Call& call, const Matrices& a) {
  return each_part(a, [&](const Value& x) {
    return remap(call, x, inserted(batch_of(x.shape()), x.rank() - 2, min(x.size(-2), x.size(-1))),
                 [&](const Index& i) { return inserted(i, x.rank() - 1, i.back()); });
  });
}

Matrices transposed(const Matrices& a) {
  return each_part(a, [](const Value& x) { return transposed(x); });
}

Matrices adjoint(const Matrices& a) { return conjugate(transposed(a)); }

Matrices joined_columns(Call& call, const std::vector<Matrices>& parts) {
  const auto join = [&](Value Matrices::* which) {
    Values pieces;
    for (const Matrices& part : parts) {
      pieces.push_back(call.full(part.real.shape(), DType::float32, part.*which));
    }
    return concatenate(call, pieces, pieces.front().rank() - 1);
  };
  if (std::ranges::all_of(parts, is_real)) return {join(&Matrices::real)};
  return {join(&Matrices::real), join(&Matrices::imag)};
}

Matrices stored_matrices(Call& call, const Matrices& a) {
  const Matrices wide = each_part(a, [](const Value& x) { return x.as(DType::float32); });
  return is_real(a) ? Matrices{call.store(wide.real)}
                    : from_pairs(call.store(to_pairs(call, wide)));
}

Matrices matrix_product(Call& call, const Matrices& a, const Matrices& b) {
  const auto times_b = [&](const Value& x) {
    return each_part(b, [&](const Value& y) { return matmul(call, x, y); });
  };
  const Matrices first = times_b(a.real);
  if (is_real(a)) return first;
  const Matrices second = times_b(a.imag);
  return {first.real - second.imag, first.imag + second.real};
}

Matrices column_sums(Call& call, const Matrices& a) {
  return sum(call, a, {{a.real.rank() - 2}, true});
}

Value scale_of(Call& call, const Matrices& a) {
  const Value sizes = magnitude(a).as(DType::float32);
  return reduce_over(call, Op::maximum, sizes, Axes::from(sizes.rank() - 2, sizes, true),
                     DType::float32, [](const Value& top) {
                       return bit_cast(bit_cast(clamp(top, 0x1p-120, 0x1p120)) & (0xff << 23));
                     });
}

Matrices iterated(Call& call, const Value& enters, const Matrices& start,
                  const MatrixRound& round) {
  const auto packed = [&](const Matrices& x) {
    return (is_real(start) ? x.real : to_pairs(call, x)).as(DType::float32);
  };
  const auto unpacked = [&](const Value& x) {
    return is_real(start) ? Matrices{x} : from_pairs(x);
  };
  const auto body = [&](const Expr& number, const Values& carried) {
    const auto [next, goes_on] = round(number, unpacked(carried[0]));
    return Round{.carried = {packed(next)}, .goes_on = goes_on};
  };
  return unpacked(while_loop(call, enters, {packed(start)}, body).front());
}

Results matrix_results(const Matrices& like, const std::vector<Matrices>& results) {
  Results list;
  for (const Matrices& z : results) {
    const Value real = z.real.as(like.real.dtype());
    list.list.push_back(is_real(like) ? Result(real) : Complex{real, z.imag.as(real.dtype())});
  }
  return list;
}

}  // namespace pumice::ops
