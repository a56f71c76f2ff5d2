// Views that keep every element: reshaping, squeezing, permuting and expanding.

#include <algorithm>

#include "ops/lower/scope.hpp"
#include "ops/lower/strides.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// `sizes` with its -1 worked out, so that it holds `count` elements.
Shape resolve_sizes(Call& c, Shape sizes, const Expr& count) {
  auto open = std::ranges::find(sizes, Expr(-1));
  if (open != sizes.end()) *open = 1;
  for (const Expr& size : sizes) c.require(less_equal(0, size), "size {} is negative", {size});
  Expr given = numel(sizes);
  if (open == sizes.end()) {
    c.require(equal(given, count), "{} elements do not fit a shape of {}", {count, given});
    return sizes;
  }
  *open = count / given;
  c.require(equal(*open * given, count), "{} elements are no multiple of {}", {count, given});
  return sizes;
}

View view_as(Call& c, const Shape& sizes) {
  Shape shape = c.tensor("self").shape();
  return reshape_view(shape, resolve_sizes(c, sizes, numel(shape)));
}

View or_copy(View view) {
  view.sharing = View::Sharing::if_strides_allow;
  return view;
}

View flatten_dims(Call& c) {
  Value x = c.tensor("self");
  int first = c.dim("start_dim", x.rank(), 0);
  int last = c.dim("end_dim", x.rank(), -1);
  if (x.rank() == 0) return unsqueeze_view({}, 0);
  if (first > last) fail<FormatError>("dimension {} comes after {}", first, last);
  Shape shape = x.shape();
  shape[first] = numel(Shape(shape.begin() + first, shape.begin() + last + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return or_copy(reshape_view(x.shape(), shape));
}

View unflatten_dim(Call& c) {
  Value x = c.tensor("self");
  int dim = c.dim("dim", x.rank());
  Shape sizes = resolve_sizes(c, c.exprs("sizes"), x.size(dim));
  Shape shape = erased(x.shape(), dim);
  shape.insert(shape.begin() + dim, sizes.begin(), sizes.end());
  return reshape_view(x.shape(), shape);
}

/// The rank cannot change between calls, so a dynamic dimension goes or stays as it did in the
/// example. A call in which PyTorch would decide otherwise is refused, unless that cannot show.
View squeeze(Call& c, const Value& x, const std::vector<int>& dims) {
  const aten::Example* example = c.example("self");
  if (example != nullptr && std::ssize(example->sizes) != x.rank()) example = nullptr;
  const bool shows = c.wants(0) && !c.scope().is_only_reshaped(c.node().outputs[0]);
  Shape shape;
  for (int d = 0; d < x.rank(); ++d) {
    const Expr& size = x.size(d);
    const bool named = std::ranges::count(dims, d) > 0;
    if (named && (example ? example->sizes[d] == 1 : size.range().max == 1)) {
      c.require(equal(size, 1), "cannot squeeze dimension {} of size {}", {d, size});
      continue;
    }
    shape.push_back(size);
    if (named && shows) {
      c.require(negate(equal(size, 1)),
                "cannot squeeze dimension {}, which is 1 in this call but was not in the export",
                {d});
    }
  }
  return reshape_view(x.shape(), shape);
}

View transpose(const Value& x, int64_t first, int64_t second) {
  int a = Call::wrap_dim(first, x.rank());
  int b = Call::wrap_dim(second, x.rank());
  std::vector<int> order = sequence(0, x.rank());
  if (a != b) std::swap(order[a], order[b]);
  return permute_view(x.shape(), order);
}

View move_dims(Call& c) {
  Value x = c.tensor("self");
  std::vector<int> from = c.dims("source", x.rank());
  std::vector<int> to = c.dims("destination", x.rank());
  require_count("destination", to.size(), from.size());
  std::vector<int> order;
  int staying = 0;
  for (int d = 0; d < x.rank(); ++d) {
    auto moved = std::ranges::find(to, d);
    if (moved != to.end()) {
      order.push_back(from[moved - to.begin()]);
      continue;
    }
    while (std::ranges::count(from, staying) > 0) ++staying;
    order.push_back(staying++);
  }
  return permute_view(x.shape(), order);
}

void add_reshaping(Table& table) {
  table.add_view("aten.view aten._unsafe_view",
                 [](Call& c) { return view_as(c, c.exprs("size")); });
  table.add_view("aten._reshape_alias", [](Call& c) {
    c.ignore({"stride"});
    return view_as(c, c.exprs("size"));
  });
  table.add_view("aten.view_as", [](Call& c) { return view_as(c, c.tensor("other").shape()); });
  table.add_view("aten.reshape", [](Call& c) { return or_copy(view_as(c, c.exprs("shape"))); });
  table.add_view("aten.reshape_as",
                 [](Call& c) { return or_copy(view_as(c, c.tensor("other").shape())); });
  table.add_view("aten.ravel", [](Call& c) {
    View view = view_as(c, {-1});
    view.sharing = View::Sharing::if_contiguous;
    return view;
  });
  table.add_view("aten.flatten.using_ints", flatten_dims);
  table.add_view("aten.unflatten.int", unflatten_dim);
  table.add_view("aten.squeeze.default|dim|dims", [](Call& c) {
    Value x = c.tensor("self");
    return squeeze(c, x, c.has("dim") ? c.dims("dim", x.rank()) : sequence(0, x.rank()));
  });
  table.add_view("aten.unsqueeze", [](Call& c) {
    Value x = c.tensor("self");
    return unsqueeze_view(x.shape(), c.dim("dim", x.rank() + 1));
  });
}

void add_permuting(Table& table) {
  table.add_view("aten.permute", [](Call& c) {
    Value x = c.tensor("self");
    std::vector<int> order = c.dims("dims", x.rank());
    require_count("dims", order.size(), x.rank());
    return permute_view(x.shape(), order);
  });
  table.add_view("aten.transpose.int aten.swapdims", [](Call& c) {
    return transpose(c.tensor("self"), c.integer("dim0"), c.integer("dim1"));
  });
  table.add_view("aten.swapaxes", [](Call& c) {
    return transpose(c.tensor("self"), c.integer("axis0"), c.integer("axis1"));
  });
  table.add_view("aten.t aten.numpy_T aten.matrix_H", [](Call& c) {
    Value x = c.tensor("self");
    std::vector<int> order = sequence(0, x.rank());
    std::ranges::reverse(order);
    return permute_view(x.shape(), order);
  });
  table.add_view("aten.mT aten.mH aten.adjoint", [](Call& c) {
    Value x = c.tensor("self");
    return transpose(x, x.rank() == 0 ? -1 : -2, -1);
  });
  table.add_view("aten.movedim.int|intlist aten.moveaxis.int|intlist", move_dims);
}

}  // namespace

View expand_view(Call& c, const Shape& from, Shape shape) {
  if (shape.size() < from.size()) {
    fail<FormatError>("cannot expand {} to {}", to_string(from), to_string(shape));
  }
  size_t added = shape.size() - from.size();
  for (size_t d = 0; d < from.size(); ++d) {
    Expr& size = shape[added + d];
    if (size == -1) size = from[d];
    c.require(either(equal(from[d], size), equal(from[d], 1)), "cannot expand size {} to {}",
              {from[d], size});
  }
  for (const Expr& size : shape) c.require(less_equal(0, size), "size {} is negative", {size});
  if (numel(shape) == numel(from) && numel(from) != 0) return reshape_view(from, shape);
  auto source = [from, shape, added](const Index& index) {
    Index result(index.begin() + static_cast<int>(added), index.end());
    for (size_t d = 0; d < from.size(); ++d) {
      // A dynamic size that is 1 in some call stretches in that call.
      if (from[d] != shape[added + d]) result[d] = result[d] * less(1, from[d]);
    }
    return result;
  };
  return {shape, source, nullptr};
}

void add_reshape(Table& table) {
  add_reshaping(table);
  add_permuting(table);
  table.add_view("aten.expand aten.broadcast_to", [](Call& c) {
    c.ignore({"implicit"});
    return expand_view(c, c.tensor("self").shape(), c.exprs("size"));
  });
  table.add_view("aten.expand_as", [](Call& c) {
    return expand_view(c, c.tensor("self").shape(), c.tensor("other").shape());
  });
  table.add_view("aten.alias aten.detach aten.resolve_conj aten.resolve_neg",
                 [](Call& c) { return identity_view(c.tensor("self").shape()); });
  table.add_view("aten.contiguous", [](Call& c) {
    const Value x = c.tensor("self");
    View view = identity_view(x.shape());
    view.sharing = View::Sharing::if_contiguous;
    view.order = order_of_format(c.text("memory_format", ""), x.rank());
    return view;
  });
  table.add("aten._reshape_copy",
            [](Call& c) { return read(view_as(c, c.exprs("size")), c.tensor("self")); });
  table.add("aten.clone", [](Call& c) { return c.tensor("self"); });
}

}  // namespace pumice::ops
