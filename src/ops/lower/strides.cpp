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

/// A reshape needs no copy when no new dimension spans two runs.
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

/// A mismatch of symbolic sizes may only be one of form.
Answer mismatch(const Shape& shape, const Shape& strides) {
  const auto fixed = [](const Expr& size) { return size.constant().has_value(); };
  return std::ranges::all_of(shape, fixed) && std::ranges::all_of(strides, fixed) ? Answer::no
                                                                                  : Answer::unknown;
}

}  // namespace

Strided dense(const Shape& shape) { return {dense_strides(shape), 0, numel(shape)}; }

Answer is_contiguous(const Shape& shape, const std::optional<Strided>& strided) {
  if (!strided) return Answer::unknown;
  const std::vector<Run> runs = runs_of(shape, strided->strides);
  if (runs.empty() || (runs.size() == 1 && runs[0].stride == 1)) return Answer::yes;
  return mismatch(shape, strided->strides);
}

Answer shares_memory(const View& view, const Shape& shape, const std::optional<Strided>& strided) {
  if (view.sharing == View::Sharing::always) return Answer::yes;
  if (view.sharing == View::Sharing::if_contiguous) return is_contiguous(shape, strided);
  if (view.shape == shape) return Answer::yes;
  if (!strided) return Answer::unknown;
  if (reshaped_strides(shape, strided->strides, view.shape)) return Answer::yes;
  return mismatch(shape, strided->strides);
}

std::optional<Strided> strides_of(const View& view, const Shape& shape,
                                  const std::optional<Strided>& strided) {
  if (!strided) return std::nullopt;
  Strided result = *strided;
  if (view.reshapes) {
    const auto strides = reshaped_strides(shape, strided->strides, view.shape);
    if (!strides) return std::nullopt;
    result.strides = *strides;
    return result;
  }
  // A view is affine, so one step along each dimension tells its stride.
  const auto position = [&](const Index& index) {
    const Index source = view.source(index);
    return view.of_storage ? source.at(0) : strided->offset + dot(source, strided->strides);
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

}  // namespace pumice::ops
