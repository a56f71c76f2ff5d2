#include "ops/elementwise/math.hpp"
#include "ops/movement/movement.hpp"
#include "ops/nn/window.hpp"
#include "ops/reduce/reduce.hpp"

namespace pumice::ops {
namespace {

/// The window of one output along one dimension.
struct Window {
  /// The position that step `k` reads, and whether that belongs to the window and the input.
  Expr position;
  Expr valid;
  /// What an average divides by.
  Expr count;
};

/// One spatial dimension of a pool.
struct PoolAxis {
  Expr output;
  /// Enough steps for the largest window.
  Expr steps;
  std::function<Window(const Expr& i, const Expr& k)> window;
  /// About how many windows an element is in.
  int64_t overlap = 1;
};

/// A pool over the last dimensions of a tensor.
struct Pool {
  Value x;
  std::vector<PoolAxis> axes;

  size_t batch_rank() const { return x.shape().size() - axes.size(); }

  Shape shape() const {
    Shape shape = part_of(x.shape(), 0, batch_rank());
    for (const PoolAxis& axis : axes) shape.push_back(axis.output);
    return shape;
  }

  Shape inner() const {
    Shape inner;
    for (const PoolAxis& axis : axes) inner.push_back(axis.steps);
    return inner;
  }

  IndexedElement element(const Index& i, const Index& k) const {
    Index spatial;
    Expr valid = 1;
    for (size_t d = 0; d < axes.size(); ++d) {
      const Window window = axes[d].window(i[batch_rank() + d], k[d]);
      spatial.push_back(window.position);
      valid = both(valid, window.valid);
    }
    return {x.at(joined(part_of(i, 0, batch_rank()), spatial)),
            flatten(spatial, part_of(x.shape(), batch_rank())), valid};
  }

  Expr count(const Index& i) const {
    Expr count = 1;
    for (size_t d = 0; d < axes.size(); ++d)
      count = count * axes[d].window(i[batch_rank() + d], 0).count;
    return count;
  }

  /// Large windows that overlap are taken one dimension at a time, which adds their sides where it
  /// would multiply them.
  bool is_separable() const {
    return axes.size() > 1 && axes.back().overlap >= 3 && numel(inner()).range().min >= 36;
  }

  Value reduce(Call& c, Op op, const Body& body = {}) const {
    if (!is_separable()) return reduce_at_once(c, op, x.dtype(), body);
    const DType partial = op == Op::add ? compute_type(x.dtype()) : x.dtype();
    Value lines = x;
    for (size_t d = axes.size(); d-- > 0;) {
      Pool along{lines, {axes[d]}};
      for (size_t later = d + 1; later < axes.size(); ++later) {
        along.axes.push_back(
            {axes[later].output, 1, [](const Expr& i, const Expr&) { return Window{i, 1, 1}; }});
      }
      lines = d > 0 ? along.reduce_at_once(c, op, partial, {})
                    : along.reduce_at_once(c, op, x.dtype(), body);
    }
    return lines;
  }

  Value reduce_at_once(Call& c, Op op, DType dtype, const Body& body) const {
    const auto operand = [&](const Index& i, const Index& k) {
      const IndexedElement tap = element(i, k);
      return guard(tap.valid, tap.value, identity_of(op, tap.value.type()));
    };
    return c.reduce(op, shape(), dtype, inner(), operand, body);
  }
};

Pool sliding_pool(Call& c, int count) {
  Pool pool = {c.tensor("self")};
  Call::require_rank(pool.x, count + 1, count + 2);
  const Shape kernels = per_dimension(c, "kernel_size", count, 1, {});
  const Shape strides = per_dimension(c, "stride", count, 1, kernels);
  const Shape paddings = per_dimension(c, "padding", count, 0, {0});
  const Shape dilations = per_dimension(c, "dilation", count, 1, {1});
  const bool ceil_mode = c.flag("ceil_mode", false);
  const bool count_padding = c.flag("count_include_pad", true);
  for (int d = 0; d < count; ++d) {
    const Expr size = pool.x.size(d - count);
    const Expr kernel = kernels[d];
    const Expr stride = strides[d];
    const Expr padding = paddings[d];
    const Expr dilation = dilations[d];
    const Expr span = dilation * (kernel - 1) + 1;
    c.require(less_equal(2 * padding, span), "padding {} is more than half the window", {padding});
    Expr output = (size + 2 * padding - span + (ceil_mode ? stride - 1 : 0)) / stride + 1;
    // The last window must start before the padding at the end.
    if (ceil_mode) output = min(output, ceil_div(size + padding, stride));
    c.require(less(0, output), "size {} is too small for a window of {}", {size, span});
    const bool always_inside = padding == 0 && !ceil_mode;
    const auto window = [=](const Expr& i, const Expr& k) {
      const Expr start = i * stride - padding;
      const Expr position = start + k * dilation;
      Expr covered = min(start + kernel, size) - max(start, 0);
      if (count_padding || always_inside)
        covered = ceil_mode ? min(kernel, size + padding - start) : kernel;
      return Window{position, always_inside ? 1 : within(position, size), covered};
    };
    pool.axes.push_back({output, kernel, window, (kernel / stride).range().min});
  }
  return pool;
}

PoolAxis adaptive_axis(const Expr& size, const Expr& output) {
  if (size % output == 0) {
    const Expr steps = size / output;
    return {output, steps,
            [=](const Expr& i, const Expr& k) { return Window{i * steps + k, 1, steps}; }};
  }
  const auto window = [=](const Expr& i, const Expr& k) {
    const Expr start = i * size / output;
    const Expr end = ceil_div((i + 1) * size, output);
    return Window{start + k, less(start + k, end), end - start};
  };
  return {output, min(size, ceil_div(size, output) + 1), window};
}

Pool adaptive_pool(Call& c, int count) {
  Pool pool = {c.tensor("self")};
  Call::require_rank(pool.x, count + 1, count + 2);
  const Shape outputs = per_dimension(c, "output_size", count, 0, {});
  for (int d = 0; d < count; ++d) {
    const Expr& size = pool.x.size(d - count);
    c.require(less(0, size), "an empty dimension cannot be pooled");
    pool.axes.push_back(adaptive_axis(size, outputs[d] == 0 ? 1 : outputs[d]));
    pool.axes.back().output = outputs[d];
  }
  return pool;
}

using PoolReader = Pool (*)(Call&, int);

Operator average_pool(PoolReader read_pool, int count) {
  return [=](Call& c) {
    const Pool pool = read_pool(c, count);
    const bool overridden = c.has("divisor_override");
    return pool.reduce(c, Op::add, [&](const Term& total, const Index& i) {
      return total / Term::index(overridden ? c.expr("divisor_override") : pool.count(i));
    });
  };
}

Operator max_pool(PoolReader read_pool, int count) {
  return [=](Call& c) {
    const Pool pool = read_pool(c, count);
    Values results = {pool.reduce(c, Op::maximum)};
    if (c.wants(1)) {
      results.push_back(first_extreme(c, Op::maximum, pool.shape(), pool.inner(),
                                      std::bind_front(&Pool::element, &pool)));
    }
    return results;
  };
}

/// For each plane, where the windows start along a dimension in which the last starts at `last`.
Value fractional_starts(Call& c, const Value& sample, const Expr& last, const Expr& output) {
  const auto rounded = [&](const Value& x) { return x.as(DType::float32).to(sample.dtype()); };
  const Value stride = rounded(Real::of(last) / Real::of(max(output - 1, 1)));
  const Value i = c.generate({output}, DType::int32, [](auto& at) { return Term::index(at[0]); });
  const Value start =
      trunc(rounded(rounded(i + sample) * stride)) - trunc(rounded(sample * stride));
  return c.store(where(i == output - 1, last, start.to(DType::int32)));
}

Operator fractional_max_pool(int count) {
  return [count](Call& c) {
    c.keep_digits();
    const Value x = c.tensor("self");
    Call::require_rank(x, count + 1, count + 2);
    const Shape planes = part_of(x.shape(), 0, x.rank() - count);
    const Shape sizes = part_of(x.shape(), planes.size());
    const Shape kernels = per_dimension(c, "kernel_size", count, 1, {});
    const Shape outputs = per_dimension(c, "output_size", count, 1, {});
    const Value samples = reshape(c.tensor("random_samples"), joined(planes, {count}));
    Values starts;
    for (int d = 0; d < count; ++d) {
      c.require(less_equal(outputs[d] + kernels[d] - 1, sizes[d]),
                "size {} is too small for {} windows of {}", {sizes[d], outputs[d], kernels[d]});
      // In two dimensions, the sample for the width comes first.
      const View sample =
          slice_view(samples.shape(), samples.rank() - 1, count == 2 ? 1 - d : d, 1);
      starts.push_back(
          fractional_starts(c, read(sample, samples), sizes[d] - kernels[d], outputs[d]));
    }
    const auto element = [&](const Index& i, const Index& k) {
      const Index plane = part_of(i, 0, planes.size());
      Index place;
      for (int d = 0; d < count; ++d) {
        const Term start = starts[d].at(joined(plane, {i[planes.size() + d]}));
        place.push_back(Expr::data(start, sizes[d] - kernels[d] + 1) + k[d]);
      }
      return IndexedElement{x.at(joined(plane, place)), flatten(place, sizes)};
    };
    const Shape shape = joined(planes, outputs);
    return Values{c.reduce(Op::maximum, shape, x.dtype(), kernels,
                           [&](auto& i, auto& k) { return element(i, k).value; }),
                  first_extreme(c, Op::maximum, shape, kernels, element)};
  };
}

}  // namespace

void add_pooling(Table& table) {
  for (int n = 1; n <= 3; ++n) {
    table.add(fmt::format("aten.avg_pool{}d", n), average_pool(sliding_pool, n));
    table.add(fmt::format("aten.max_pool{0}d aten.max_pool{0}d_with_indices", n),
              max_pool(sliding_pool, n));
    table.add(fmt::format("aten.adaptive_avg_pool{}d", n), average_pool(adaptive_pool, n));
    table.add(fmt::format("aten.adaptive_max_pool{}d", n), max_pool(adaptive_pool, n));
    if (n == 1) continue;
    table.add(fmt::format("aten._adaptive_avg_pool{}d", n), average_pool(adaptive_pool, n));
    table.add(fmt::format("aten.fractional_max_pool{}d", n), fractional_max_pool(n));
  }
}

}  // namespace pumice::ops
