#include "ops/lower/view.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "ops/lower/call.hpp"

namespace pumice::ops {
namespace {

Call& call_of(const Value& base) {
  if (base.call() == nullptr) fail<FormatError>("a number has no views");
  return *base.call();
}

/// The dimensions longer than 1 by falling stride, if each stride steps over all the smaller ones,
/// so that no element shows twice.
std::optional<std::vector<int>> nested_order(const Shape& shape, const Shape& strides) {
  std::vector<int> left;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d].range().max > 1) left.push_back(static_cast<int>(d));
  }
  std::vector<int> order;
  while (!left.empty()) {
    auto outermost = std::ranges::find_if(left, [&](int dim) {
      Expr reach = 0;
      for (int other : left) {
        if (other != dim) reach = reach + (shape[other] - 1) * strides[other];
      }
      return proven(less(reach, strides[dim]));
    });
    if (outermost == left.end()) return {};
    order.push_back(*outermost);
    left.erase(outermost);
  }
  return order;
}

}  // namespace

View identity_view(const Shape& shape) {
  return {.shape = shape,
          .source = [](const Index& i) { return i; },
          .place = [](const Index& i) { return View::Place{1, i}; },
          .reshapes = true};
}

View reshape_view(const Shape& from, const Shape& to) {
  if (from == to) return identity_view(from);
  return {.shape = to,
          .source = [=](const Index& i) { return unflatten(flatten(i, to), from); },
          .place = [=](const Index& i) { return View::Place{1, unflatten(flatten(i, from), to)}; },
          .reshapes = true};
}

View converting_view(const Shape& shape, View::Conversion convert, View::Conversion revert) {
  View view = identity_view(shape);
  view.reshapes = false;
  view.convert = std::move(convert);
  view.revert = std::move(revert);
  return view;
}

View strided_view(const Shape& shape, const Shape& strides, const Expr& offset) {
  View view{shape, [=](const Index& index) { return Index{offset + dot(index, strides)}; },
            nullptr};
  if (auto order = nested_order(shape, strides)) {
    view.place = [=](const Index& index) -> View::Place {
      Expr inside = both(less_equal(offset, index[0]), less(0, numel(shape)));
      Expr rest = max(index[0] - offset, 0);
      Index place(shape.size());
      for (int dim : *order) {
        place[dim] = rest / strides[dim];
        rest = rest % strides[dim];
        inside = both(inside, less(place[dim], shape[dim]));
      }
      return {both(inside, equal(rest, 0)), place};
    };
  }
  return view;
}

Value read(const View& view, const Value& base) {
  const Value seen = view.convert ? view.convert(base) : base;
  return call_of(base).generate(view.shape, seen.dtype(),
                                [&](const Index& i) { return seen.at(view.source(i)); });
}

Value write(const View& view, const Value& base, const Value& update) {
  if (numel(view.shape) == 0) return base;
  if (!view.place) fail<UnsupportedError>("it writes through a view whose elements may overlap");
  Call& call = call_of(base);
  const Value seen = view.convert ? view.convert(base) : base;
  const Value values = expand(call, update.to(seen.dtype()), view.shape);
  const Value updated = call.generate(seen.shape(), seen.dtype(), [&](const Index& i) {
    const View::Place place = view.place(i);
    return guard(place.inside, values.at(place.index), seen.at(i));
  });
  return view.revert ? view.revert(updated) : updated;
}

}  // namespace pumice::ops
