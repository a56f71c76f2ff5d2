#include "ops/linalg/matmul.hpp"

#include <algorithm>

#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

Value tensor_of_rank(Call& c, Call::Name name, int rank) {
  const Value x = c.tensor(name);
  Call::require_rank(x, rank, rank);
  return x;
}

Operator mm_of_ranks(int lhs_rank, Call::Name rhs, int rhs_rank) {
  return [=](Call& c) {
    const Value a = tensor_of_rank(c, "self", lhs_rank);
    return matmul(c, a.as(c.dtype("out_dtype", a.dtype())), tensor_of_rank(c, rhs, rhs_rank));
  };
}

/// beta * self + alpha * product. Where beta is 0, not even a NaN of self gets through.
Epilogue alpha_beta_epilogue(Call& c) {
  return [&c](const Value& product) {
    const Value beta = c.tensor("beta", 1).as(product.dtype());
    const Value self = expand(c, c.tensor("self"), product.shape());
    const Value term = scaled(product, c.tensor("alpha", 1).as(product.dtype()));
    return is_literal(beta, 0) ? term : term + scaled(self, beta);
  };
}

Operator addmm_of_ranks(Call::Name lhs, int lhs_rank, Call::Name rhs, int rhs_rank) {
  return [=](Call& c) {
    const Value a = tensor_of_rank(c, lhs, lhs_rank);
    return matmul(c, a, tensor_of_rank(c, rhs, rhs_rank), alpha_beta_epilogue(c));
  };
}

Value addbmm(Call& c) {
  const Value a = tensor_of_rank(c, "batch1", 3);
  const Value b = tensor_of_rank(c, "batch2", 3);
  c.require(both(equal(a.size(0), b.size(0)), equal(a.size(2), b.size(1))),
            "the shapes do not match");
  return matmul_with_epilogue(
      c, {a.size(1), b.size(2)}, a.dtype(), {a.size(0), a.size(2)},
      [&](const Index& i, const Index& k) { return a.at({k[0], i[0], k[1]}); },
      [&](const Index& i, const Index& k) { return b.at({k[0], k[1], i[1]}); },
      alpha_beta_epilogue(c));
}

Value outer(Call& c, Call::Name first) {
  const Value a = tensor_of_rank(c, first, 1);
  return reshape(a, {a.size(0), 1}) * tensor_of_rank(c, "vec2", 1);
}

Value kron(Call& c) {
  const Value a = c.tensor("self");
  const Value b = c.tensor("other");
  Shape left;
  Shape right;
  Shape shape;
  for (int d = -std::max(a.rank(), b.rank()); d < 0; ++d) {
    const Expr m = -d <= a.rank() ? a.size(d) : 1;
    const Expr n = -d <= b.rank() ? b.size(d) : 1;
    left.insert(left.end(), {m, 1});
    right.insert(right.end(), {1, n});
    shape.push_back(m * n);
  }
  return reshape(reshape(a, left) * reshape(b, right), shape);
}

Value cross(Call& c, std::optional<int64_t> fallback) {
  const Shape shape = broadcast_shapes(c, c.tensor("self").shape(), c.tensor("other").shape());
  const Value a = expand(c, c.tensor("self"), shape);
  const Value b = expand(c, c.tensor("other"), shape);
  const int64_t first = std::ranges::find(shape, Expr(3)) - shape.begin();
  const int dim = c.dim("dim", a.rank(), fallback.value_or(first));
  c.require(equal(a.size(dim), 3), "a cross product needs size 3, not {}", {a.size(dim)});
  const auto rotated = [&](const Value& x, int by) {
    return remap(c, x, shape, [&](const Index& i) { return replaced(i, dim, (i[dim] + by) % 3); });
  };
  return rotated(a, 1) * rotated(b, 2) - rotated(a, 2) * rotated(b, 1);
}

Value bilinear(Call& c) {
  const Value a = c.tensor("input1");
  const Value b = c.tensor("input2");
  const Value weight = tensor_of_rank(c, "weight", 3);
  Call::require_rank(a, std::max(b.rank(), 1), b.rank());
  const Value pairs = read(unsqueeze_view(a.shape(), a.rank()), a) *
                      read(unsqueeze_view(b.shape(), b.rank() - 1), b);
  const Expr count = a.size(-1) * b.size(-1);
  const Shape flat = replaced(erased(pairs.shape(), a.rank()), a.rank() - 1, count);
  return linear(c, reshape(pairs, flat), reshape(weight, {weight.size(0), count}),
                c.optional_tensor("bias"));
}

}  // namespace

Value matmul_with_epilogue(Call& call, const Shape& shape, DType dtype, const Shape& inner,
                           const InnerElement& lhs, const InnerElement& rhs,
                           const Epilogue& epilogue) {
  // The epilogue runs even for an empty result, or its arguments would count as unsupported.
  const bool logical = dtype == DType::boolean;
  const Term result = Term::result(logical ? DType::int32 : compute_type(dtype));
  const Value product(&call, shape, dtype, result);
  const Value finished = epilogue ? expand(call, epilogue(product), shape) : product;
  return call.matmul(shape, dtype, inner, lhs, rhs,
                     [&](const Term&, const Index&) { return finished.term(); });
}

Value matmul(Call& call, const Value& a, const Value& b, const Epilogue& epilogue) {
  // [batch..., M, K] times [batch..., K, N]. A vector has only K.
  const bool has_m = a.rank() > 1;
  const bool has_n = b.rank() > 1;
  const Expr& a_k = a.size(-1);
  const Expr& b_k = b.size(has_n ? -2 : -1);
  call.require(equal(a_k, b_k), "the inner sizes {} and {} differ", {a_k, b_k});
  const auto batch_sizes = [](const Value& x) {
    return Shape(x.shape().begin(), x.shape().end() - std::min(x.rank(), 2));
  };
  Shape shape = broadcast_shapes(call, batch_sizes(a), batch_sizes(b));
  const auto batch = std::ssize(shape);
  const auto batched = [&](const Value& x) {
    Shape full = shape;
    full.insert(full.end(), x.shape().end() - std::min(x.rank(), 2), x.shape().end());
    return expand(call, x, full);
  };
  const Value left = batched(a);
  const Value right = batched(b);
  if (has_m) shape.push_back(a.size(-2));
  if (has_n) shape.push_back(b.size(-1));

  const auto lhs = [&](const Index& i, const Index& k) {
    Index index(i.begin(), i.end() - int{has_n});
    index.push_back(k[0]);
    return left.at(index);
  };
  const auto rhs = [&](const Index& i, const Index& k) {
    Index index(i.begin(), i.begin() + batch);
    index.push_back(k[0]);
    if (has_n) index.push_back(i.back());
    return right.at(index);
  };
  const Expr inner = a_k.constant() ? a_k : b_k;
  return matmul_with_epilogue(call, shape, promote(a.dtype(), b.dtype()), {inner}, lhs, rhs,
                              epilogue);
}

Value linear(Call& call, const Value& x, const Value& weight, const std::optional<Value>& bias) {
  Call::require_rank(weight, 1, 2);
  return matmul(call, x, weight.rank() == 2 ? transposed(weight) : weight,
                [&](const Value& product) { return bias ? product + *bias : product; });
}

Value transposed(const Value& x) {
  Call::require_rank(x, 2, x.rank());
  std::vector<int> order = sequence(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return permute(x, order);
}

void add_matmul(Table& table) {
  table.add("aten.linear", [](Call& c) {
    return linear(c, c.tensor("input"), c.tensor("weight"), c.optional_tensor("bias"));
  });
  table.add("aten.matmul aten.linalg_matmul",
            [](Call& c) { return matmul(c, c.tensor("self"), c.tensor("other")); });
  table.add("aten.mm.default|dtype", mm_of_ranks(2, "mat2", 2));
  table.add("aten.bmm.default|dtype", mm_of_ranks(3, "mat2", 3));
  table.add("aten.mv", mm_of_ranks(2, "vec", 1));
  table.add("aten.dot", mm_of_ranks(1, "tensor", 1));
  table.add("aten.vdot", mm_of_ranks(1, "other", 1));
  table.add("aten._int_mm", [](Call& c) {
    return matmul(c, tensor_of_rank(c, "self", 2).to(DType::int32), tensor_of_rank(c, "mat2", 2));
  });
  table.add("aten.addmm", addmm_of_ranks("mat1", 2, "mat2", 2));
  table.add("aten.addmv", addmm_of_ranks("mat", 2, "vec", 1));
  table.add("aten.baddbmm", addmm_of_ranks("batch1", 3, "batch2", 3));
  table.add("aten.addbmm", addbmm);
  table.add("aten.addr", [](Call& c) { return alpha_beta_epilogue(c)(outer(c, "vec1")); });
  table.add("aten.outer aten.ger", [](Call& c) { return outer(c, "self"); });
  table.add("aten.kron", kron);
  table.add("aten.cross", [](Call& c) { return cross(c, std::nullopt); });
  table.add("aten.linalg_cross", [](Call& c) { return cross(c, -1); });
  table.add("aten.bilinear", bilinear);
  table.add("aten.linalg_vecdot", [](Call& c) {
    const Value products = c.tensor("x") * c.tensor("y");
    return sum(c, products, {{c.dim("dim", products.rank(), -1)}});
  });
}

}  // namespace pumice::ops
