// Diagonals, triangles, windows and views with strides of their own.

#include <algorithm>

#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// An offset from the main diagonal, cut down to what 32-bit index arithmetic can add to.
Expr bounded_offset(const Expr& offset) { return clamp(offset, -(1 << 30), 1 << 30); }

/// The elements whose coordinate in `columns` is `offset` more than that in `rows`, as a new last
/// dimension.
View diagonal_view(const Shape& shape, const Expr& offset, int rows, int columns) {
  if (rows == columns) fail<FormatError>("a diagonal needs two different dimensions");
  int low = std::min(rows, columns);
  int high = std::max(rows, columns);
  Expr first_row = max(-offset, 0);
  Expr first_column = max(offset, 0);
  auto others_then = [=](const Index& list, const Expr& last) {
    Index result = erased(erased(list, high), low);
    result.push_back(last);
    return result;
  };
  return {others_then(shape, max(min(shape[rows] - first_row, shape[columns] - first_column), 0)),
          [=](const Index& index) {
            Index source = inserted(inserted({index.begin(), index.end() - 1}, low, 0), high, 0);
            source[rows] = index.back() + first_row;
            source[columns] = index.back() + first_column;
            return source;
          },
          [=](const Index& index) -> View::Place {
            return {equal(index[columns] - index[rows], offset),
                    others_then(index, index[rows] - first_row)};
          }};
}

View diagonal(Call& c) {
  Value x = c.tensor("self");
  return diagonal_view(x.shape(), bounded_offset(c.expr("offset", 0)), c.dim("dim1", x.rank(), 0),
                       c.dim("dim2", x.rank(), 1));
}

/// Zeros, with the last dimension of `x` on a diagonal.
Value embed_diagonal(Call& c, const Value& x, const Expr& offset, int rows, int columns) {
  Expr side = x.size(-1) + max(offset, -offset);
  Shape shape = erased(x.shape(), x.rank() - 1);
  shape = inserted(inserted(shape, std::min(rows, columns), side), std::max(rows, columns), side);
  return write(diagonal_view(shape, offset, rows, columns), c.full(shape, x.dtype(), 0), x);
}

Value triangle(Call& c, bool upper) {
  Value x = c.tensor("self");
  if (x.rank() < 2) fail<FormatError>("a triangle needs two dimensions");
  Expr offset = bounded_offset(c.expr("diagonal", 0));
  return c.generate(x.shape(), x.dtype(), [&](const Index& index) {
    Expr above = index[x.rank() - 1] - index[x.rank() - 2];
    Expr kept = upper ? less_equal(offset, above) : less_equal(above, offset);
    return guard(kept, x.at(index), cast(0, x.dtype()));
  });
}

View unfold(Call& c) {
  Value x = c.tensor("self");
  int dim = c.dim("dimension", x.rank());
  Expr size = c.expr("size");
  Expr step = c.expr("step");
  Expr extent = x.rank() == 0 ? 1 : x.size(dim);
  c.require(less(0, step), "step {} is not positive", {step});
  c.require(within(size, extent + 1), "a window of {} does not fit size {}", {size, extent});
  if (x.rank() == 0) return {{size}, [](const Index&) { return Index{}; }, nullptr};

  int last = x.rank();
  Expr count = (extent - size) / step + 1;
  View view{inserted(replaced(x.shape(), dim, count), last, size),
            [=](const Index& index) {
              return replaced(erased(index, last), dim, index[dim] * step + index[last]);
            },
            nullptr};
  if (proven(less_equal(size, step))) {
    view.place = [=](const Index& index) -> View::Place {
      Expr window = index[dim] / step;
      Expr position = index[dim] % step;
      return {both(less(window, count), less(position, size)),
              inserted(replaced(index, dim, window), last, position)};
    };
  }
  return view;
}

View as_strided(Call& c) {
  Strided self = c.strided("self");
  Shape shape = c.exprs("size");
  Shape strides = c.exprs("stride");
  const bool of_pairs = is_complex(c, "self");
  Expr offset =
      c.has("storage_offset") ? c.expr("storage_offset") * (of_pairs ? 2 : 1) : self.offset;
  require_count("stride", strides.size(), shape.size());
  if (of_pairs) {
    for (Expr& stride : strides) stride = stride * 2;
    shape.emplace_back(2);
    strides.emplace_back(1);
  }
  c.require(less_equal(0, offset), "storage offset {} is negative", {offset});
  Expr last = offset;
  for (size_t d = 0; d < shape.size(); ++d) {
    c.require(both(less_equal(0, shape[d]), less_equal(0, strides[d])),
              "size {} or stride {} is negative", {shape[d], strides[d]});
    last = last + (shape[d] - 1) * strides[d];
  }
  const Expr inside = both(less_equal(self.storage_begin, offset), less(last, self.storage_end));
  c.require(either(equal(numel(shape), 0), inside),
            "it reads elements {} to {} of a storage, but the model has only {} to {}",
            {offset, last, self.storage_begin, self.storage_end - 1});

  View view = strided_view(shape, strides, offset);
  view.of_storage = true;
  view.is_complex = of_pairs;
  return view;
}

Results as_strided_scatter(Call& c) {
  const bool of_pairs = is_complex(c, "self");
  const auto operand = [&](Call::Name name) {
    return of_pairs ? to_pairs(c, complex_operand(c, name)) : c.tensor(name);
  };
  Value x = operand("self");
  Strided self = c.strided("self");
  View view = as_strided(c);
  if (!view.place) fail<UnsupportedError>("the elements that it writes may overlap");
  Value update = expand(c, operand("src").to(x.dtype()), view.shape);
  Value result = c.generate(x.shape(), x.dtype(), [&](const Index& index) {
    View::Place place = view.place({self.offset + dot(index, self.strides)});
    return guard(place.inside, update.at(place.index), x.at(index));
  });
  return of_pairs ? Results(from_pairs(result)) : result;
}

}  // namespace

void add_strided(Table& table) {
  table.add_view("aten.diagonal", diagonal);
  table.add("aten.diagonal_scatter",
            [](Call& c) { return write(diagonal(c), c.tensor("self"), c.tensor("src")); });
  table.add("aten.diag_embed", [](Call& c) {
    Value x = c.tensor("self");
    return embed_diagonal(c, x, c.integer("offset", 0), c.dim("dim1", x.rank() + 1, -2),
                          c.dim("dim2", x.rank() + 1, -1));
  });
  table.add("aten.diagflat", [](Call& c) {
    Value x = c.tensor("self");
    return embed_diagonal(c, reshape(x, {numel(x.shape())}), c.integer("offset", 0), 0, 1);
  });
  table.add("aten.diag", [](Call& c) {
    Value x = c.tensor("self");
    Call::require_rank(x, 1, 2);
    Expr offset = bounded_offset(c.integer("diagonal", 0));
    if (x.rank() == 1) return embed_diagonal(c, x, offset, 0, 1);
    return read(diagonal_view(x.shape(), offset, 0, 1), x);
  });
  table.add("aten.tril", [](Call& c) { return triangle(c, false); });
  table.add("aten.triu", [](Call& c) { return triangle(c, true); });
  table.add_view("aten.unfold", unfold);
  table.add_view("aten.as_strided", as_strided);
  table.add_complex("aten.as_strided", [](Call& c, const Operator& same) { return same(c); });
  table.add_real_or_complex("aten.as_strided_scatter", as_strided_scatter);
}

}  // namespace pumice::ops
