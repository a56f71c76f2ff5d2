#include "ops/lower/strides.hpp"

#include <algorithm>

namespace pumice::ops {
namespace {

/// Dimensions that follow each other in memory, as one.
struct Run {
  Expr size;
  Expr stride;
};

/// From innermost to outermost.
std::vector<Run> runs_of(const Shape& shape, const Shape& strides) {
  std::vector<Run> runs;
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) continue;
    if (!runs.empty() && strides[d] == runs.back().size * runs.back().stride) {
      runs.back().size = runs.back().size * shape[d];
    } else {
      runs.push_back({shape[d], strides[d]});
    }
  }
  return runs;
}

/// The strides of a reshape, if at every size no new dimension spans two runs.
std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to) {
  const std::vector<Run> runs = runs_of(from, strides);
  if (runs.empty() || numel(from) == 0) return dense_strides(to);
  Shape result(to.size());
  size_t run = 0;
  Expr taken = 1;
  for (size_t d = to.size(); d-- > 0;) {
    if (run + 1 < runs.size() && taken == runs[run].size) {
      ++run;
      taken = 1;
    }
    result[d] = taken * runs[run].stride;
    taken = taken * to[d];
  }
  if (run + 1 != runs.size()) return std::nullopt;
  return result;
}

/// A reshape needs no copy when a new dimension starts wherever a run ends. A run of one element
/// does not count, and dynamic sizes may also close the gap between two runs.
Expr reshapes_in_place(const Shape& from, const Shape& strides, const Shape& to) {
  if (reshaped_strides(from, strides, to)) return 1;
  const Shape starts = dense_strides(to);
  Expr in_place = 1;
  Expr elements = 1;
  Expr next_stride = 1;
  for (const Run& run : runs_of(from, strides)) {
    const Expr single = less_equal(run.size, 1);
    Expr seamless = single + equal(run.stride, next_stride);
    for (const Expr& start : starts) seamless = seamless + equal(start, elements);
    in_place = both(in_place, less(0, seamless));
    elements = elements * run.size;
    next_stride = choose(single, next_stride, run.size * run.stride);
  }
  return in_place;
}

/// For elements of another width, of which a row holds `to` in place of `from`.
Strided rescaled(Strided strided, const Expr& from, const Expr& to) {
  for (Expr& stride : strided.strides) stride = stride * to / from;
  strided.strides.back() = 1;
  strided.offset = strided.offset * to / from;
  return strided;
}

Strided strides_in_place(const View& view, const Shape& shape, const Strided& base) {
  if (view.convert && !shape.empty() && shape.back() != view.shape.back()) {
    return rescaled(base, shape.back(), view.shape.back());
  }
  Strided result = base;
  if (const auto strides =
          view.reshapes ? reshaped_strides(shape, base.strides, view.shape) : std::nullopt) {
    result.strides = *strides;
    return result;
  }
  // A view is affine, so one step along each dimension tells its stride.
  const auto position = [&](const Index& index) {
    const Index source = view.source(index);
    return view.of_storage ? source.at(0) : base.offset + dot(source, base.strides);
  };
  const Index origin(view.shape.size(), 0);
  result.offset = position(origin);
  result.strides.clear();
  for (size_t d = 0; d < origin.size(); ++d) {
    Index step = origin;
    step[d] = 1;
    result.strides.push_back(position(step) - result.offset);
  }
  return result;
}

/// The dimension at a place in the order. An empty order is row-major.
int dim_at(const DimOrder& order, size_t place) {
  return order.empty() ? static_cast<int>(place) : order[place];
}

}  // namespace

DimOrder order_of_format(std::string_view format, int rank) {
  if (!format.starts_with("channels_last") || rank < 3) return {};
  DimOrder order = sequence(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

DimOrder order_of_pairs(DimOrder order) {
  if (!order.empty()) order.push_back(static_cast<int>(order.size()));
  return order;
}

Strided dense(const Shape& shape, const DimOrder& order, const Expr& offset) {
  Shape strides(shape.size());
  Expr elements = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int dim = dim_at(order, place);
    strides[dim] = elements;
    elements = elements * shape[dim];
  }
  return {strides, offset, offset, offset + elements};
}

Expr is_dense(const Shape& shape, const Shape& strides, const DimOrder& order) {
  const Shape expected = dense(shape, order).strides;
  Expr all = 1;
  for (size_t d = 0; d < shape.size(); ++d) {
    all = both(all, either(less_equal(shape[d], 1), equal(strides[d], expected[d])));
  }
  return all;
}

Expr shares_memory(const View& view, const Shape& shape, const Shape& strides) {
  if (view.sharing == View::Sharing::always) return 1;
  if (view.sharing == View::Sharing::if_contiguous) return is_dense(shape, strides, view.order);
  return reshapes_in_place(shape, strides, view.shape);
}

Strided strides_of(const View& view, const Shape& shape, const Strided& base, const Expr& shared) {
  if (shared == 0) return dense(view.shape, view.order);
  const Strided in_place = strides_in_place(view, shape, base);
  if (proven(shared)) return in_place;
  Strided result = dense(view.shape, view.order, shared * in_place.offset);
  if (view.sharing == View::Sharing::if_contiguous) return result;
  for (size_t d = 0; d < view.shape.size(); ++d) {
    result.strides[d] = choose(shared, in_place.strides[d], result.strides[d]);
  }
  return result;
}

View through_storage(const View& view, const Shape& shape, const Strided& owner,
                     const DimOrder& order) {
  Shape stored;
  for (size_t place = 0; place < shape.size(); ++place) {
    stored.push_back(shape[dim_at(order, place)]);
  }
  View result = {.shape = view.shape, .source = [=](const Index& index) {
                   const Index coordinates =
                       unflatten(view.source(index)[0] - owner.offset, stored);
                   Index source(stored.size());
                   for (size_t place = 0; place < stored.size(); ++place) {
                     source[dim_at(order, place)] = coordinates[place];
                   }
                   return source;
                 }};
  result.is_complex = view.is_complex;
  if (view.place) {
    result.place = [place = view.place, filled = dense(shape, order, owner.offset)](
                       const Index& i) { return place({filled.offset + dot(i, filled.strides)}); };
  }
  return result;
}

}  // namespace pumice::ops
