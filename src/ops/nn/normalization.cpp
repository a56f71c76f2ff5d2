#include "ops/complex/algebra.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/lower/invoke.hpp"
#include "ops/movement/movement.hpp"
#include "ops/nn/window.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

constexpr DType wide = DType::float32;
constexpr double default_epsilon = 1e-5;

Operator softmax(Norm norm, bool safe = false) {
  return [=](Call& c) {
    Value x = c.tensor("self");
    x = x.to(c.dtype("dtype", c.flag("half_to_float", false) ? wide : x.dtype()));
    const int dim = c.dim("dim", x.rank());
    if (!safe) return c.row(norm, x, {dim});
    const Value masked = reduce_over(c, Op::maximum, x != -infinity, {{dim}, true}, DType::boolean,
                                     [](const Value& any) { return any == 0; });
    return c.row(norm, x, {dim}, 0, [&](const Term& y, const Index& i) {
      return select(masked.broadcast_at(i), 0.0, y);
    });
  };
}

/// Normalises `x`, then applies the arguments "weight" and "bias", viewed as `parameter_shape`.
Value affine_norm(Call& c, Norm norm, const Value& x, const Axes& axes, double epsilon,
                  const Shape& parameter_shape) {
  const auto parameter = [&](Call::Name name) -> std::optional<Value> {
    if (!c.has(name)) return std::nullopt;
    return reshape(c.tensor(name), parameter_shape);
  };
  const auto weight = parameter("weight");
  const auto bias = parameter("bias");
  return c.row(norm, x, axes.dims, epsilon, [&](Term y, const Index& i) {
    if (weight) y = y * weight->broadcast_at(i);
    return bias ? y + bias->broadcast_at(i) : y;
  });
}

/// Appends the mean and the reciprocal deviation, which the native operators return too.
Values with_statistics(Call& c, const Value& y, const Value& x, const Axes& axes, double epsilon) {
  if (!c.wants(1) && !c.wants(2)) return {y};
  const DType dtype = c.tensor("weight", x).dtype();
  return {y, mean(c, x.as(dtype), axes), rsqrt(variance(c, x, axes) + epsilon).as(dtype)};
}

Axes normalized_axes(Call& c, const Value& x) {
  const Shape shape = c.exprs("normalized_shape");
  const auto count = static_cast<int>(shape.size());
  Call::require_rank(x, count, x.rank());
  for (int d = 0; d < count; ++d) {
    c.require(equal(x.size(d - count), shape[d]), "size {} is not the normalized size {}",
              {x.size(d - count), shape[d]});
  }
  return Axes::from(x.rank() - count, x, true);
}

Values layer_norm(Call& c) {
  const Value x = c.tensor("input");
  const Axes axes = normalized_axes(c, x);
  const double epsilon = c.constant("eps", default_epsilon);
  const Value y = affine_norm(c, Norm::standard, x, axes, epsilon, c.exprs("normalized_shape"));
  return with_statistics(c, y, x, axes, epsilon);
}

Value rms_norm(Call& c) {
  const Value x = c.tensor("input");
  const double machine_epsilon = x.dtype() == DType::float64
                                     ? std::numeric_limits<double>::epsilon()
                                     : std::numeric_limits<float>::epsilon();
  return affine_norm(c, Norm::rms, x, normalized_axes(c, x), c.constant("eps", machine_epsilon),
                     c.exprs("normalized_shape"));
}

/// The shape in which one value per channel broadcasts over `x`.
Shape channel_shape(const Value& x) {
  const Expr& channels = x.size(1);
  return joined({channels}, Shape(x.rank() - 2, 1));
}

Values group_norm(Call& c) {
  c.ignore({"N", "C", "HxW"});
  const Value x = c.tensor("input");
  const Expr groups = c.expr(c.has("group") ? "group" : "num_groups");
  c.require(less(0, groups), "there cannot be {} groups", {groups});
  c.require(equal(x.size(1) % groups, 0), "{} channels do not make {} groups", {x.size(1), groups});
  const Expr group_size = x.size(1) / groups;
  const Value grouped = remap(
      c, x, joined({x.size(0), groups, group_size}, part_of(x.shape(), 2)),
      [&](const Index& i) { return joined({i[0], i[1] * group_size + i[2]}, part_of(i, 3)); });
  const Axes axes = Axes::from(2, grouped);
  const double epsilon = c.constant("eps", default_epsilon);
  const Value y = affine_norm(c, Norm::standard, grouped, axes, epsilon,
                              joined({groups, group_size}, Shape(x.rank() - 2, 1)));
  const Value merged = remap(c, y, x.shape(), [&](const Index& i) {
    return joined({i[0], i[1] / group_size, i[1] % group_size}, part_of(i, 2));
  });
  return with_statistics(c, merged, grouped, axes, epsilon);
}

/// As x * scale + shift. Those two are nodes of their own, so that they are folded at load.
Value normalize_with(Call& c, const Value& x, const Value& means, const Value& variances) {
  const auto per_channel = [&](const Value& v) { return expand(c, v.as(wide), {x.size(1)}); };
  const Value deviation = sqrt(per_channel(variances) + c.constant("eps"));
  const Value scale = c.store(per_channel(c.tensor("weight", 1)) / deviation);
  const Value shift = c.store(per_channel(c.tensor("bias", 0)) - per_channel(means) * scale);
  return (x * reshape(scale, channel_shape(x)) + reshape(shift, channel_shape(x))).as(x.dtype());
}

Value normalize_with_running_statistics(Call& c, const Value& x) {
  c.ignore({"momentum"});
  const Value means = c.tensor("running_mean");
  return normalize_with(c, x, means, c.tensor("running_var"));
}

/// Moves the running statistics, if any, towards those that `x` has over `axes`.
void update_running_statistics(Call& c, const Value& x, const Axes& axes) {
  const double momentum = c.constant("momentum");
  const auto update = [&](Call::Name name, const Value& seen) {
    const Value average = seen.rank() == 1 ? seen : mean(c, seen, {{0}});
    c.update(name, c.tensor(name) * (1 - momentum) + average * momentum);
  };
  if (c.has("running_mean")) update("running_mean", mean(c, x, axes));
  if (c.has("running_var")) update("running_var", variance(c, x, axes, 1));
}

Values batch_norm(Call& c) {
  const Value x = c.tensor("input");
  const Value none = c.full({0}, x.dtype(), 0);
  if (numel(x.shape()) == 0 && c.result_count() == 1) {
    c.ignore({"weight", "bias", "running_mean", "running_var", "training", "momentum", "eps"});
    return {x};
  }
  const Shape parameters = channel_shape(x);
  if (!c.flag("training", false)) {
    return {normalize_with_running_statistics(c, x), none, none, none.to(DType::uint8)};
  }
  Axes axes = Axes::from(2, x);
  axes.dims.insert(axes.dims.begin(), 0);
  update_running_statistics(c, x, axes);
  const double epsilon = c.constant("eps");
  return with_statistics(c, affine_norm(c, Norm::standard, x, axes, epsilon, parameters), x, axes,
                         epsilon);
}

Value instance_norm(Call& c) {
  const Value x = c.tensor("input");
  Call::require_rank(x, 3, x.rank());
  if (!c.flag("use_input_stats")) return normalize_with_running_statistics(c, x);
  update_running_statistics(c, x, Axes::from(2, x));
  return affine_norm(c, Norm::standard, x, Axes::from(2, x), c.constant("eps"), channel_shape(x));
}

/// The norm of each slice of `x` along `dim`.
Value slice_norms(Call& c, const Value& x, double order, int64_t dim) {
  Axes axes = Axes::from(0, x, true);
  std::erase(axes.dims, dim);
  return vector_norm(c, x, order, axes);
}

Values weight_norm(Call& c) {
  const Value v = c.tensor("v");
  // Here -1 does not mean the last dimension, but none.
  const int64_t dim = c.integer("dim", 0);
  const Value norms = slice_norms(c, v, 2, dim == -1 ? dim : Call::wrap_dim(dim, v.rank()));
  return {v * (c.tensor("g") / norms), norms};
}

/// What shortens the slices of these `norms` to at most `limit`.
Value shortening(const Value& norms, const Value& limit) {
  return where(norms > limit, limit / (norms + 1e-7), 1);
}

Results renorm(Call& c) {
  const Complex z = complex_operand(c, "self");
  const Value norms = slice_norms(c, magnitude(z), c.constant("p"), c.dim("dim", z.real.rank()));
  const Complex result = z * Complex{shortening(norms, c.tensor("maxnorm"))};
  return is_real(z) ? Results(result.real) : result;
}

/// Shortens only the rows that are looked up.
Value embedding_renorm(Call& c) {
  const Value table = c.tensor("self");
  const Value ids = c.tensor("indices");
  Call::require_rank(table, 2, 2);
  const Value is_used = invoke(c, "aten.index_fill.int_Scalar",
                               {{"self", c.full({table.size(0), 1}, DType::int32, 0)},
                                {"dim", aten::Argument{int64_t{0}}},
                                {"index", reshape(ids, {numel(ids.shape())})},
                                {"value", aten::Argument{int64_t{1}}}});
  const Value norms = slice_norms(c, table, c.constant("norm_type"), 0);
  return table * where(is_used, shortening(norms, c.tensor("max_norm")), 1);
}

}  // namespace

void add_normalization(Table& table) {
  table.add("aten.softmax.int aten._softmax aten.special_softmax", softmax(Norm::softmax));
  table.add("aten.log_softmax.int aten._log_softmax aten.special_log_softmax",
            softmax(Norm::log_softmax));
  table.add("aten._safe_softmax", softmax(Norm::softmax, true));
  table.add("aten.layer_norm aten.native_layer_norm", layer_norm);
  table.add("aten.rms_norm", rms_norm);
  table.add("aten.group_norm aten.native_group_norm", group_norm);
  table.add(
      "aten.batch_norm aten.native_batch_norm aten._native_batch_norm_legit.default|no_stats "
      "aten._native_batch_norm_legit_no_training aten._batch_norm_no_update",
      batch_norm);
  table.add("aten.instance_norm", instance_norm);
  table.add("aten._weight_norm aten._weight_norm_interface", weight_norm);
  table.add_real_or_complex("aten.renorm", renorm);
  table.add("aten.embedding_renorm", embedding_renorm);
}

}  // namespace pumice::ops
