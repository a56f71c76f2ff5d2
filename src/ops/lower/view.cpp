#include "ops/lower/view.hpp"

#include "ir/fail.hpp"
#include "ops/lower/call.hpp"

namespace pumice::ops {
namespace {

Call& call_of(const Value& base) {
  if (base.call() == nullptr) fail<FormatError>("a number has no views");
  return *base.call();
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

Value read(const View& view, const Value& base) {
  return call_of(base).generate(view.shape, base.dtype(),
                                [&](const Index& i) { return base.at(view.source(i)); });
}

Value write(const View& view, const Value& base, const Value& update) {
  if (numel(view.shape) == 0) return base;
  if (!view.place) fail<UnsupportedError>("it writes through a view whose elements may overlap");
  Call& call = call_of(base);
  const Value values = expand(call, update.to(base.dtype()), view.shape);
  return call.generate(base.shape(), base.dtype(), [&](const Index& i) {
    const View::Place place = view.place(i);
    return guard(place.inside, values.at(place.index), base.at(i));
  });
}

}  // namespace pumice::ops
