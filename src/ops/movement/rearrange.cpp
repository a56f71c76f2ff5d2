// Copies that repeat or reorder elements.

#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

Value repeat(Call& c, const Value& x, const Shape& counts) {
  int added = static_cast<int>(counts.size()) - x.rank();
  if (added < 0) fail<FormatError>("{} counts are too few for rank {}", counts.size(), x.rank());
  Shape shape = counts;
  for (const Expr& count : counts) c.require(less_equal(0, count), "count {} is negative", {count});
  for (int d = 0; d < x.rank(); ++d) shape[added + d] = counts[added + d] * x.size(d);
  return remap(c, x, shape, [&](const Index& index) {
    Index source(index.begin() + added, index.end());
    for (int d = 0; d < x.rank(); ++d) {
      if (counts[added + d] != 1) source[d] = source[d] % x.size(d);
    }
    return source;
  });
}

Value flip(Call& c, const Value& x, const std::vector<int>& dims) {
  if (x.rank() == 0) return x;
  return remap(c, x, x.shape(), [&](Index index) {
    for (int dim : dims) {
      Expr last = x.size(dim) - 1;
      index[dim] = last - index[dim];
    }
    return index;
  });
}

Value roll_dim(Call& c, const Value& x, int dim, const Expr& shift) {
  Expr size = x.size(dim);
  Expr first = (-shift) % size;
  if (first == 0) return x;
  return remap(c, x, x.shape(), [&](const Index& index) {
    return replaced(index, dim, (index[dim] + first) % size);
  });
}

Value roll(Call& c) {
  Value x = c.tensor("self");
  Shape shifts = c.exprs("shifts");
  std::vector<int64_t> dims = c.integers("dims", std::vector<int64_t>{});
  require_count("shifts", shifts.size(), std::max<size_t>(dims.size(), 1));
  if (dims.empty()) {
    return reshape(roll_dim(c, reshape(x, {numel(x.shape())}), 0, shifts[0]), x.shape());
  }
  for (size_t i = 0; i < dims.size(); ++i) {
    x = roll_dim(c, x, Call::wrap_dim(dims[i], x.rank()), shifts[i]);
  }
  return x;
}

Value rotate(Call& c) {
  Value x = c.tensor("self");
  std::vector<int> dims = c.has("dims") ? c.dims("dims", x.rank()) : std::vector<int>{0, 1};
  require_count("dims", dims.size(), 2);
  if (x.rank() < 2) fail<FormatError>("a rotation needs two dimensions");
  int64_t turns = c.integer("k", 1) & 3;
  if (turns % 2 == 0) return turns == 0 ? x : flip(c, x, dims);
  std::vector<int> order;
  for (int d = 0; d < x.rank(); ++d) order.push_back(d);
  std::swap(order[dims[0]], order[dims[1]]);
  return permute(flip(c, x, {dims[turns == 1 ? 1 : 0]}), order);
}

/// `size / parts`, which must leave nothing over.
Expr divide_evenly(Call& c, const Expr& size, const Expr& parts) {
  c.require(both(less(0, parts), equal(size % max(parts, 1), 0)), "size {} is no multiple of {}",
            {size, parts});
  return size / parts;
}

/// `list` with its last three entries replaced.
Shape with_image(Shape list, const Expr& channel, const Expr& row, const Expr& column) {
  list.resize(list.size() - 3);
  list.insert(list.end(), {channel, row, column});
  return list;
}

Value pixel_shuffle(Call& c) {
  Value x = c.tensor("self");
  Expr factor = c.integer("upscale_factor");
  c.require(less(0, factor), "factor {} is not positive", {factor});
  Expr channels = divide_evenly(c, x.size(-3), factor * factor);
  Shape shape = with_image(x.shape(), channels, x.size(-2) * factor, x.size(-1) * factor);
  return remap(c, x, shape, [&](const Index& index) {
    auto at = index.end() - 3;
    Expr channel = (at[0] * factor + at[1] % factor) * factor + at[2] % factor;
    return with_image(index, channel, at[1] / factor, at[2] / factor);
  });
}

Value pixel_unshuffle(Call& c) {
  Value x = c.tensor("self");
  Expr factor = c.integer("downscale_factor");
  Expr channels = x.size(-3) * factor * factor;
  Shape shape = with_image(x.shape(), channels, divide_evenly(c, x.size(-2), factor),
                           divide_evenly(c, x.size(-1), factor));
  return remap(c, x, shape, [&](const Index& index) {
    auto at = index.end() - 3;
    return with_image(index, at[0] / (factor * factor), at[1] * factor + at[0] / factor % factor,
                      at[2] * factor + at[0] % factor);
  });
}

Value channel_shuffle(Call& c) {
  Value x = c.tensor("self");
  Expr groups = c.expr("groups");
  Expr group_size = divide_evenly(c, x.size(1), groups);
  return remap(c, x, x.shape(), [&](const Index& index) {
    return replaced(index, 1, index[1] % groups * group_size + index[1] / groups);
  });
}

std::vector<View> broadcast_tensors(Call& c) {
  const Values tensors = c.tensors("tensors");
  Shape shape;
  for (const Value& x : tensors) shape = broadcast_shapes(c, shape, x.shape());
  std::vector<View> views;
  for (const Value& x : tensors) views.push_back(expand_view(c, x.shape(), shape));
  return views;
}

/// Each of the vectors, spread along a dimension of its own. `swapped` trades the first two.
std::vector<View> meshgrid(const Values& vectors, bool swapped) {
  auto dim_of = [&](size_t i) { return swapped && vectors.size() > 1 && i < 2 ? 1 - i : i; };
  Shape shape(vectors.size());
  for (size_t i = 0; i < vectors.size(); ++i) {
    Call::require_rank(vectors[i], 0, 1);
    shape[dim_of(i)] = numel(vectors[i].shape());
  }
  std::vector<View> grids;
  for (size_t i = 0; i < vectors.size(); ++i) {
    const auto source = [rank = vectors[i].rank(), dim = dim_of(i)](const Index& index) {
      return Index(rank, index[dim]);
    };
    const bool repeats = numel(shape) != shape[dim_of(i)];
    grids.push_back(repeats ? View{shape, source} : reshape_view(vectors[i].shape(), shape));
  }
  return grids;
}

Results cartesian_product(Call& c) {
  const Values vectors = c.tensors("tensors");
  const std::vector<View> grids = meshgrid(vectors, false);
  if (grids.size() == 1) return grids;
  Values columns;
  for (size_t i = 0; i < grids.size(); ++i) {
    columns.push_back(reshape(read(grids[i], vectors[i]), {numel(grids[i].shape)}));
  }
  return stack(c, columns, 1);
}

}  // namespace

void add_rearrange(Table& table) {
  table.add("aten.repeat", [](Call& c) { return repeat(c, c.tensor("self"), c.exprs("repeats")); });
  table.add("aten.tile", [](Call& c) {
    Value x = c.tensor("self");
    Shape counts = c.exprs("dims");
    while (static_cast<int>(counts.size()) < x.rank()) counts = inserted(counts, 0, 1);
    return repeat(c, x, counts);
  });
  table.add("aten.flip", [](Call& c) {
    Value x = c.tensor("self");
    return flip(c, x, c.dims("dims", x.rank()));
  });
  table.add("aten.flipud", [](Call& c) { return flip(c, c.tensor("self"), {0}); });
  table.add("aten.fliplr", [](Call& c) { return flip(c, c.tensor("self"), {1}); });
  table.add("aten.roll", roll);
  table.add("aten.rot90", rotate);
  table.add("aten.pixel_shuffle", pixel_shuffle);
  table.add("aten.pixel_unshuffle", pixel_unshuffle);
  table.add("aten.channel_shuffle aten.native_channel_shuffle", channel_shuffle);
  table.add_view("aten.broadcast_tensors", broadcast_tensors);
  table.add_view("aten.meshgrid.default|indexing", [](Call& c) {
    return meshgrid(c.tensors("tensors"), c.text("indexing", "ij") == "xy");
  });
  table.add_view("aten.cartesian_prod", cartesian_product);
}

}  // namespace pumice::ops
