// Views of part of a dimension, and the operators that write such a part.

#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

using Views = std::vector<View>;

/// No dimension is this long, as shaders index in 32 bits.
constexpr int64_t beyond_any_size = std::numeric_limits<int32_t>::max();

/// A slice's bound, with a negative one counted from the end. It may still lie past the end.
Expr from_front(const Expr& bound, const Expr& size) {
  Range range = bound.range();
  if (range.min >= beyond_any_size) return size;
  if (range.max <= -beyond_any_size) return 0;
  if (range.min >= 0) return bound;
  return choose(less(bound, 0), max(min(bound, 0) + size, 0), bound);
}

/// The length of [start:end] if nothing were clamped, where that is a constant. Stating it lets
/// later operators see that `x[-1:]` and `x[i:i + 1]` have at most one element.
std::optional<int64_t> longest_length(const Expr& start, const Expr& end) {
  if (start.constant() || end.constant()) return {};
  return (end - start).constant();
}

/// Python's [start:end:step].
View python_slice(const Shape& shape, int dim, const Expr& start, const Expr& end,
                  const Expr& step = 1) {
  const Expr& size = shape[dim];
  Expr first = from_front(start, size);
  Expr last = min(from_front(end, size), size);
  if (proven(less_equal(last, first))) return slice_view(shape, dim, 0, 0);

  Expr length = max(last - first, 0);
  if (auto tail = start.constant(); tail && *tail < 0 && *tail > -beyond_any_size) {
    length = last == size ? min(size, -*tail) : min(length, -*tail);
  } else if (auto longest = longest_length(start, end.range().min < beyond_any_size ? end : size)) {
    length = min(length, std::max<int64_t>(*longest, 0));
  }
  Expr stride = step.range().min >= beyond_any_size ? Expr(beyond_any_size) : step;
  return slice_view(shape, dim, first, ceil_div(length, stride), stride);
}

/// The argument "dim" of a tensor that must have one.
int sliced_dim(Call& c, const Value& x) {
  if (x.rank() == 0) fail<FormatError>("a tensor of rank 0 has no dimension to take from");
  return c.dim("dim", x.rank(), 0);
}

View slice(Call& c) {
  Value x = c.tensor("self");
  Expr step = c.expr("step", 1);
  c.require(less(0, step), "step {} is not positive", {step});
  return python_slice(x.shape(), sliced_dim(c, x), c.expr("start", 0),
                      c.expr("end", beyond_any_size), step);
}

Expr wrap_position(const Expr& position, const Expr& size) {
  return choose(less(position, 0), min(position, 0) + size, position);
}

View select_position(Call& c) {
  Value x = c.tensor("self");
  int dim = sliced_dim(c, x);
  Expr index = c.expr("index");
  Expr position = wrap_position(index, x.size(dim));
  c.require(within(position, x.size(dim)), "index {} is out of bounds for dimension {} of size {}",
            {index, dim, x.size(dim)});
  return select_view(x.shape(), dim, position);
}

View narrow(Call& c) {
  Value x = c.tensor("self");
  int dim = sliced_dim(c, x);
  Expr start = c.expr("start");
  Expr length = c.expr("length");
  Expr first = wrap_position(start, x.size(dim));
  c.require(less_equal(0, length), "length {} is negative", {length});
  c.require(both(less_equal(0, first), less_equal(first, x.size(dim) - length)),
            "start {} with length {} is out of bounds for dimension {} of size {}",
            {start, length, dim, x.size(dim)});
  return slice_view(x.shape(), dim, first, length);
}

Views split_into(Call& c, const Value& x, int dim, const Shape& lengths) {
  Views views;
  Expr start = 0;
  for (const Expr& length : lengths) {
    c.require(less_equal(0, length), "length {} is negative", {length});
    views.push_back(slice_view(x.shape(), dim, start, length));
    start = start + length;
  }
  c.require(equal(start, x.size(dim)), "the parts add up to {}, but dimension {} has size {}",
            {start, dim, x.size(dim)});
  return views;
}

/// Parts of `length`, the last perhaps shorter. Their number is fixed by the file.
Views split_every(Call& c, const Value& x, int dim, const Expr& length) {
  int count = std::max(c.result_count(), 1);
  if (count == 1) {
    c.require(less_equal(x.size(dim), length), "size {} is more than the one part of {}",
              {x.size(dim), length});
    return {identity_view(x.shape())};
  }
  Expr last = x.size(dim) - length * (count - 1);
  c.require(either(within(last - 1, length), equal(x.size(dim), 0)),
            "size {} in parts of {} does not make the {} parts that the model expects",
            {x.size(dim), length, count});
  Shape lengths(count, length);
  lengths.back() = last;
  return split_into(c, x, dim, lengths);
}

Views split(Call& c, Call::Name lengths) {
  Value x = c.tensor("self");
  int dim = sliced_dim(c, x);
  return c.is_list(lengths) ? split_into(c, x, dim, c.exprs(lengths))
                            : split_every(c, x, dim, c.expr(lengths));
}

Views chunk(Call& c) {
  Value x = c.tensor("self");
  int dim = sliced_dim(c, x);
  int64_t chunks = c.integer("chunks");
  c.require(less(0, chunks), "cannot make {} chunks", {chunks});
  return split_every(c, x, dim, ceil_div(x.size(dim), chunks));
}

/// NumPy's array_split: at the given indices, or into nearly equal sections.
Views tensor_split(Call& c, int dim) {
  Value x = c.tensor("self");
  Expr size = x.size(dim);
  if (c.has("sections")) {
    int count = c.result_count();
    c.require(equal(c.expr("sections"), count), "the model expects {} sections", {count});
    Shape lengths;
    for (int i = 0; i < count; ++i) lengths.push_back((size + (count - 1 - i)) / count);
    return split_into(c, x, dim, lengths);
  }
  Views views;
  Expr start = 0;
  for (const Expr& end : c.exprs("indices")) {
    views.push_back(python_slice(x.shape(), dim, start, end));
    start = end;
  }
  views.push_back(python_slice(x.shape(), dim, start, beyond_any_size));
  return views;
}

Views unbind(Call& c) {
  Value x = c.tensor("self");
  int dim = sliced_dim(c, x);
  int count = c.result_count();
  c.require(equal(x.size(dim), count), "dimension {} has size {}, but the model unbinds {}",
            {dim, x.size(dim), count});
  Views views;
  for (int i = 0; i < count; ++i) views.push_back(select_view(x.shape(), dim, i));
  return views;
}

}  // namespace

void add_slice(Table& table) {
  table.add_view("aten.slice.Tensor", slice);
  table.add_view("aten.select.int", select_position);
  table.add_view("aten.narrow.default|Tensor", narrow);
  table.add("aten.slice_scatter",
            [](Call& c) { return write(slice(c), c.tensor("self"), c.tensor("src")); });
  table.add("aten.select_scatter",
            [](Call& c) { return write(select_position(c), c.tensor("self"), c.tensor("src")); });

  table.add_view("aten.split.Tensor|sizes aten.unsafe_split.Tensor",
                 [](Call& c) { return split(c, "split_size"); });
  table.add_view("aten.split_with_sizes aten.unsafe_split_with_sizes",
                 [](Call& c) { return split(c, "split_sizes"); });
  table.add_view("aten.chunk aten.unsafe_chunk", chunk);
  table.add_view("aten.unbind.int", unbind);
  table.add_view("aten.tensor_split.sections|indices",
                 [](Call& c) { return tensor_split(c, sliced_dim(c, c.tensor("self"))); });
  table.add_view("aten.hsplit.int|array",
                 [](Call& c) { return tensor_split(c, c.tensor("self").rank() == 1 ? 0 : 1); });
  table.add_view("aten.vsplit.int|array", [](Call& c) { return tensor_split(c, 0); });
  table.add_view("aten.dsplit.int|array", [](Call& c) { return tensor_split(c, 2); });
}

}  // namespace pumice::ops
