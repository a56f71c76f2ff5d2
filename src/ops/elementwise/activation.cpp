#include <cmath>

#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

Value gelu(Call& c) {
  const Value x = c.tensor("self");
  const std::string form = c.text("approximate", "none");
  if (form == "none") return x * ops::apply(Op::normal_cdf, {x});
  if (form != "tanh") fail<FormatError>("there is no approximation '{}'", form);
  // (1 + tanh(u)) / 2 is sigmoid(2u).
  return x * sigmoid(std::sqrt(8 / pi) * (x + 0.044715 * x * x * x));
}

Value elu(const Value& x, const Value& alpha, const Value& scale, const Value& input_scale) {
  return scaled(where(x > 0, x, scaled(expm1(scaled(x, input_scale)), alpha)), scale);
}

Value leaky(const Value& x, const Value& slope) { return where(x > 0, x, x * slope); }

Value prelu(Call& c) {
  const Value x = c.tensor("self");
  const Value weight = c.tensor("weight");
  Shape shape(x.rank(), 1);
  if (x.rank() > 1) shape[1] = numel(weight.shape());
  return leaky(x, reshape(weight, shape));
}

Value softplus(Call& c) {
  const Value x = c.tensor("self");
  const Value beta = c.tensor("beta", 1);
  const Value y = scaled(x, beta);
  return where(y > c.tensor("threshold", 20), x, scaled(log1p(exp(y)), 1 / beta));
}

Value glu(Call& c) {
  const Value x = c.tensor("self");
  const int dim = c.dim("dim", x.rank(), -1);
  c.require(equal(x.size(dim) % 2, 0), "size {} cannot be halved", {x.size(dim)});
  const Expr half = x.size(dim) / 2;
  return read(slice_view(x.shape(), dim, 0, half), x) *
         sigmoid(read(slice_view(x.shape(), dim, half, half), x));
}

void add_piecewise_linear(Table& table) {
  table.add("aten.relu", unary(relu));
  table.add("aten.relu6", unary([](const Value& x) { return clamp(x, 0, 6); }));
  table.add("aten.hardtanh", [](Call& c) {
    const Value x = c.tensor("self");
    return clamp(x, c.tensor("min_val", -1).as(x.dtype()), c.tensor("max_val", 1).as(x.dtype()));
  });
  table.add("aten.hardsigmoid", unary([](const Value& x) { return clamp(x + 3, 0, 6) / 6; }));
  table.add("aten.hardswish", unary([](const Value& x) { return x * clamp(x + 3, 0, 6) / 6; }));
  table.add("aten.leaky_relu",
            [](Call& c) { return leaky(c.tensor("self"), c.tensor("negative_slope", 0.01)); });
  table.add("aten.prelu", prelu);
  table.add("aten._prelu_kernel",
            [](Call& c) { return leaky(c.tensor("self"), c.tensor("weight")); });
  table.add("aten.threshold", [](Call& c) {
    const Value x = c.tensor("self");
    return where(x <= c.tensor("threshold").as(x.dtype()), c.tensor("value").as(x.dtype()), x);
  });
  table.add("aten.hardshrink", [](Call& c) {
    const Value x = c.tensor("self");
    return where(abs(x) <= c.tensor("lambd", 0.5), 0, x);
  });
  table.add("aten.softshrink", [](Call& c) {
    const Value x = c.tensor("self");
    const Value lambda = c.tensor("lambd", 0.5);
    return x - clamp(x, -lambda, lambda);
  });
}

}  // namespace

void add_activation(Table& table) {
  add_piecewise_linear(table);
  table.add("aten.sigmoid aten.special_expit", unary(sigmoid));
  table.add("aten.log_sigmoid", unary(log_sigmoid));
  table.add("aten.silu", unary([](const Value& x) { return x * sigmoid(x); }));
  table.add("aten.mish", unary([](const Value& x) { return x * tanh(log1p(exp(x))); }));
  table.add("aten.gelu", gelu);
  table.add("aten.softplus", softplus);
  table.add("aten.glu", glu);
  table.add("aten.elu", [](Call& c) {
    return elu(c.tensor("self"), c.tensor("alpha", 1), c.tensor("scale", 1),
               c.tensor("input_scale", 1));
  });
  table.add("aten.celu", [](Call& c) {
    const double alpha = c.constant("alpha", 1);
    return elu(c.tensor("self"), alpha, 1, 1 / alpha);
  });
  table.add("aten.selu", unary([](const Value& x) {
              return elu(x, 1.6732632423543772, 1.0507009873554805, 1);
            }));
}

}  // namespace pumice::ops
