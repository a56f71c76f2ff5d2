#include "ops/elementwise/math.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"
#include "ops/random/generator.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// Repeats each head of keys or values for the group of query heads that shares it.
Value per_query_head(Call& c, const Value& x, const Expr& heads) {
  const Expr& own = x.size(-3);
  if (own == heads) return x;
  c.require(equal(heads % own, 0), "{} query heads cannot share {} heads", {heads, own});
  const int dim = x.rank() - 3;
  return remap(c, x, replaced(x.shape(), dim, heads),
               [&](const Index& i) { return replaced(i, dim, i[dim] / (heads / own)); });
}

/// Whether each query may see each key, where the call says anything about that.
std::optional<Value> visibility(Call& c, const Expr& queries, const Expr& keys) {
  std::optional<Value> visible = c.optional_tensor("attn_mask");
  if (visible && visible->dtype() != DType::boolean) visible = *visible != -infinity;
  if (!c.flag("is_causal", false)) return visible;
  const Value causal = c.generate({queries, keys}, DType::boolean, [](const Index& i) {
    return Term::index(less_equal(i[1], i[0]), DType::boolean);
  });
  return visible ? *visible & causal : causal;
}

Value attention(Call& c) {
  const Value query = c.tensor("query");
  Value key = c.tensor("key");
  Value value = c.tensor("value");
  if (c.flag("enable_gqa", false)) {
    key = per_query_head(c, key, query.size(-3));
    value = per_query_head(c, value, query.size(-3));
  }
  const Real scale =
      c.has("scale") ? c.real("scale") : pow(Real::of(query.size(-1)), Real::of(-0.5));
  const std::optional<Value> mask = c.optional_tensor("attn_mask");
  const std::optional<Value> visible = visibility(c, query.size(-2), key.size(-2));

  // PyTorch does not round the scores of halves, which may be far beyond their range.
  const DType wide = promote(query.dtype(), DType::float32);
  const Value scores =
      matmul(c, query.as(wide), transposed(key).as(wide), [&](const Value& product) {
        Value score = product * scale;
        if (mask && mask->dtype() != DType::boolean) score = score + *mask;
        return visible ? where(*visible, score, -infinity) : score;
      });
  const Value shares = c.row(Norm::softmax, scores, {scores.rank() - 1});
  const Value weights = dropout(c, shares, c.constant("dropout_p", 0)).to(query.dtype());
  if (!mask) return matmul(c, weights, value);
  // A query that sees no key gives zeros, where softmax gives NaN.
  const Value sees = reduce_over(c, Op::maximum, *visible, {{visible->rank() - 1}, true},
                                 DType::boolean, [](const Value& any) { return any > 0; });
  return matmul(c, weights, value, [&](const Value& mixed) { return where(sees, mixed, 0); });
}

}  // namespace

void add_attention(Table& table) { table.add("aten.scaled_dot_product_attention", attention); }

}  // namespace pumice::ops
