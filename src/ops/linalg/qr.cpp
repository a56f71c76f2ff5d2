// QR factors by Householder reflections, with LAPACK's signs.

#include <algorithm>

#include "ops/elementwise/math.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// Q as the product of the reflections I - τ v vᴴ, one for each column of `taus`.
struct Reflections {
  /// Each v below the diagonal, as its element on the diagonal is 1. The rest may hold R.
  Matrices packed;
  /// A row.
  Matrices taus;

  /// Q x, or Qᴴ x.
  Matrices times(Call& c, Matrices x, bool is_adjoint = false) const;
};

Value is_below(Call& c, const Matrices& a, int64_t k) {
  return matrix_mask(c, a.real.size(-2), 1, [&](auto& i, auto&) { return less(k, i); });
}

/// The whole v whose elements below row `k` are those of `column`.
Matrices reflector(Call& c, const Matrices& column, int64_t k) {
  const Value unit = matrix_mask(c, column.real.size(-2), 1, [&](auto& i, auto&) {
                       return equal(i, k);
                     }).to(DType::float32);
  return either_of(is_below(c, column, k), column, {unit});
}

Matrices reflected(Call& c, const Matrices& x, const Matrices& v, const Matrices& tau) {
  return x - v * tau * column_sums(c, conjugate(v) * x);
}

Matrices Reflections::times(Call& c, Matrices x, bool is_adjoint) const {
  const int64_t count = column_count(taus);
  for (int64_t step = 0; step < count; ++step) {
    const int64_t k = is_adjoint ? step : count - 1 - step;
    const Matrices tau = columns_of(is_adjoint ? conjugate(taus) : taus, k);
    x = stored_matrices(c, reflected(c, x, reflector(c, columns_of(packed, k), k), tau));
  }
  return x;
}

/// Reflects column `k` of `work` onto the diagonal, and returns its τ.
Matrices reflect_column(Call& c, Matrices& work, int64_t k) {
  const Matrices column = columns_of(work, k);
  const Matrices lead = rows_of(column, k);
  const Value below = is_below(c, work, k);
  const Value rest = column_sums(c, {where(below, squared_magnitude(column), 0)}).real;
  const Value stays = (rest == 0) & (lead.imag == 0);
  const Matrices image = {-copysign(sqrt(squared_magnitude(lead) + rest), lead.real)};
  const Matrices tau = stored_matrices(c, either_of(stays, {0}, (image - lead) / image));
  const Matrices tail = either_of(stays, {0}, column / (lead - image));
  const Matrices v = stored_matrices(c, reflector(c, tail, k));

  const auto mask = [&](const auto& holds) {
    return matrix_mask(c, work.real.size(-2), work.real.size(-1), holds);
  };
  const Matrices own = either_of(below, v, either_of(mask(equal) & ~stays, image, work));
  const Matrices done = either_of(mask([&](auto&, auto& j) { return equal(j, k); }), own, work);
  work = stored_matrices(c, either_of(mask([&](auto&, auto& j) { return less(k, j); }),
                                      reflected(c, work, v, conjugate(tau)), done));
  return tau;
}

Reflections householder_factors(Call& c, const Matrices& a) {
  const Matrices scale = {scale_of(c, a)};
  Matrices work = stored_matrices(c, a / scale);
  std::vector<Matrices> taus = {columns_of(scale, 0, 0)};
  for (int64_t k = 0; k < std::min(row_count(a), column_count(a)); ++k) {
    taus.push_back(reflect_column(c, work, k));
  }
  const Value is_r = matrix_mask(c, a.real.size(-2), a.real.size(-1), less_equal);
  return {either_of(is_r, work * scale, work), stored_matrices(c, joined_columns(c, taus))};
}

/// From a matrix and the vector of its τ.
Reflections reflections_named(Call& c, Call::Name packed, Call::Name taus) {
  const Reflections q = {small_matrices(c, packed),
                         each_part(complex_operand(c, taus), [](const Value& x) {
                           Call::require_rank(x, 1, x.rank());
                           return read(unsqueeze_view(x.shape(), x.rank() - 1), x);
                         })};
  if (column_count(q.taus) > std::min(row_count(q.packed), column_count(q.packed))) {
    fail<FormatError>("there are more reflections than the matrix holds");
  }
  return q;
}

Results qr(Call& c, Call::Name name, const std::string& mode) {
  if (mode != "reduced" && mode != "complete" && mode != "r") {
    fail<FormatError>("there is no mode '{}'", mode);
  }
  const Matrices a = small_matrices(c, name);
  const Reflections factors = householder_factors(c, a);
  const int64_t rows = row_count(a);
  const int64_t inner = mode == "complete" ? rows : std::min(rows, column_count(a));
  const Shape shape = with_matrix(batch_of(a.real.shape()), rows, inner);
  const Matrices q = mode == "r" ? Matrices{c.full({0}, DType::float32, 0)}
                                 : factors.times(c, identity_matrices(c, shape));
  return matrix_results(a, {q, upper_triangle(c, rows_of(factors.packed, 0, inner))});
}

Results geqrf(Call& c) {
  const Matrices a = small_matrices(c, "self");
  const Reflections factors = householder_factors(c, a);
  const Complex taus = each_part(
      factors.taus, [](const Value& x) { return reshape(x, erased(x.shape(), x.rank() - 2)); });
  return matrix_results(a, {factors.packed, taus});
}

Operator householder_product(Call::Name packed, Call::Name taus) {
  return [=](Call& c) {
    const Reflections q = reflections_named(c, packed, taus);
    return matrix_results(q.packed, {q.times(c, identity_matrices(c, q.packed.real.shape()))});
  };
}

Results ormqr(Call& c) {
  const Reflections q = reflections_named(c, "self", "input2");
  const bool left = c.flag("left", true);
  const auto turned = [&](const Matrices& x) { return left ? x : adjoint(x); };
  const Matrices x = turned(complex_operand(c, "input3"));
  c.require(equal(x.real.size(-2), row_count(q.packed)), "the sizes of the matrices do not match");
  return matrix_results(q.packed, {turned(q.times(c, x, c.flag("transpose", false) == left))});
}

}  // namespace

void add_qr(Table& table) {
  table.add_real_or_complex("aten.linalg_qr",
                            [](Call& c) { return qr(c, "A", c.text("mode", "reduced")); });
  table.add_real_or_complex("aten.qr", [](Call& c) {
    return qr(c, "self", c.flag("some", true) ? "reduced" : "complete");
  });
  table.add_real_or_complex("aten.geqrf", geqrf);
  table.add_real_or_complex("aten.linalg_householder_product", householder_product("input", "tau"));
  table.add_real_or_complex("aten.orgqr", householder_product("self", "input2"));
  table.add_real_or_complex("aten.ormqr", ormqr);
}

}  // namespace pumice::ops
