// A stable merge sort. Workgroups sort segments of a row, and further dispatches merge those. A
// top-k instead keeps the start of each segment, and sorts what is left in the same way.
#include <algorithm>

#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {
namespace {

// As in merge_path.glsl.
constexpr int items_per_thread = 8;

/// Rows of items: see merge_path.glsl. `at` gives a word of one.
struct Items {
  Expr length;
  std::function<Term(const Expr& word, const Expr& row, const Expr& position)> at;
};

// A few long rows leave the device idle and wait for each pass, of which larger blocks need fewer.
int threads_to_sort(const Context& context, const Node& node, const Axis& rows, int words) {
  const Target& target = context.target;
  if (target.shared_bytes < 32768) return 128;
  const int wide = 2 * context.group_size();
  const int64_t block = int64_t{wide} * items_per_thread;
  const bool fits =
      wide <= target.max_invocations && 5 * block * (words + 1) <= target.shared_bytes;
  const bool idles =
      context.estimate(rows.extent() * node.inner[0]) <= block * target.compute_units;
  const bool is_long = context.estimate(node.inner[0]) > block;
  return fits && idles && is_long ? wide : context.group_size();
}

struct Sorter {
  const Context& context;
  const Node& node;
  TensorId out;
  Axis rows;
  int words = node.operands[Role::element].type() == DType::int64 ? 2 : 1;
  int threads = threads_to_sort(context, node, rows, words);
  int64_t block = int64_t{threads} * items_per_thread;
  Expr word = argument(0, words + 1);

  Items unsorted() const;
  /// Gives the shader its `store`, for `length` items to a row.
  Items stored_by(Builder& shader, const Expr& length, const Expr& row, const Expr& quad) const;
  /// Gives it a `store` of the node's result, if a whole row is sorted at once and its layout
  /// suits.
  bool stores_result(Builder& shader, const Expr& row, const Expr& quad) const;
  /// Nothing if the segments are `whole_rows` and the result is stored.
  std::optional<Items> sort_segments(const Items& items, int64_t segment, int64_t kept,
                                     bool whole_rows = false) const;
  Items merge_runs(const Items& items, int64_t run_length) const;
  std::optional<Items> sorted(const Expr& wanted) const;
  /// A power of two that holds so many items, but at most a block.
  int64_t room_for(const Expr& count) const {
    const int64_t size = context.shapes.bucket(count, count.constant() ? 2 : 16, block);
    return std::max<int64_t>(size, items_per_thread);
  }
};

Items Sorter::unsorted() const {
  const auto at = [this](const Expr& which, const Expr& row, const Expr& position) {
    Index index(node.shape.size());
    rows.place(row, index);
    index.push_back(position);
    const Term key = substitute(node.operands[Role::element], index);
    if (words == 1) return guard(less(which, 1), key, Term::index(position));
    const Term high = cast(apply(Op::shift_right, {key, int64_t{32}}), DType::int32);
    // With its top bit flipped, an unsigned word orders as a signed one.
    const Term low = apply(Op::bit_xor, {cast(key, DType::int32), INT32_MIN});
    return guard(less(which, 1), high, guard(less(which, 2), low, Term::index(position)));
  };
  return {node.inner[0], at};
}

Items Sorter::stored_by(Builder& shader, const Expr& length, const Expr& row,
                        const Expr& quad) const {
  const Shape shape{words + 1, rows.extent(), length};
  const TensorId tensor = context.scratch(shape, Layout::dense(DType::int32, 3));
  shader.constant("WORDS", words);
  shader.write("store", tensor, flatten({word, row, 4 * quad + component()}, shape),
               Term::result(DType::int32));
  return {length, [tensor](const Expr& which, const Expr& line, const Expr& position) {
            return Term::load(tensor, DType::int32, {which, line, position});
          }};
}

bool Sorter::stores_result(Builder& shader, const Expr& row, const Expr& quad) const {
  const TensorPlan tensor = context.tensor(out);
  const int axis = node.axes[0];
  const Expr& length = node.shape[axis];
  if (tensor.layout.order.back() != axis || (!tensor.layout.padded && length % 4 != 0))
    return false;
  Index index(node.shape.size());
  rows.place(row, index);
  index[axis] = 4 * quad + component();
  shader.constant("WORDS", words);
  shader.write("store", out, offset_in(tensor, index),
               masked(node.body, index, less(index[axis], length)),
               both(less_equal(words, word), less(4 * quad, length)));
  return true;
}

std::optional<Items> Sorter::sort_segments(const Items& items, int64_t segment, int64_t kept,
                                           bool whole_rows) const {
  const Expr per_row = ceil_div(items.length, segment);
  const Expr count = rows.extent() * per_row;
  const Index at = unflatten(argument(1, count), {rows.extent(), per_row});
  const Expr position = at[1] * segment + 4 * argument(2, segment / 4) + component();
  Builder shader = context.shader("sort");
  shader.constant("SEGMENT", segment);
  shader.constant("KEPT", kept);
  shader.param("segment_count", count);
  // The sort is stable, so this padding stays behind even the largest keys.
  shader.read("load",
              guard(less(position, items.length), items.at(word, at[0], position), INT32_MAX));
  const Expr quad = argument(2, kept / 4);
  std::optional<Items> result;
  if (!whole_rows || !stores_result(shader, at[0], quad)) {
    result = stored_by(shader, per_row * kept, at[0], at[1] * (kept / 4) + quad);
  }
  context.add("sort", shader.finish(threads), ceil_div(count * segment, block));
  return result;
}

Items Sorter::merge_runs(const Items& items, int64_t run_length) const {
  const Expr row = argument(1, rows.extent());
  const Expr blocks = rows.extent() * (items.length / block);
  Builder shader = context.shader("merge_runs");
  shader.param("block_count", blocks);
  shader.param("row_length", items.length);
  shader.param("run_length", run_length);
  shader.read("load", items.at(word, row, argument(2, items.length)));
  Items result = stored_by(shader, items.length, row, argument(2, items.length / 4));
  context.add("sort", shader.finish(threads), blocks);
  return result;
}

// At least the first `wanted` items of each row are in order. Nothing if the result is stored.
std::optional<Items> Sorter::sorted(const Expr& wanted) const {
  Items items = unsorted();
  const int64_t kept = wanted == items.length ? block : room_for(wanted);
  while (kept <= block / 2 && !context.shapes.holds(less_equal(items.length, block))) {
    items = sort_segments(items, block, kept).value();
  }
  const int64_t segment = room_for(items.length);
  if (kept < block || segment < block) {
    return sort_segments(items, segment, std::min(kept, segment), true);
  }
  items = sort_segments(items, block, block).value();
  for (int64_t run = block; !context.shapes.holds(less_equal(items.length, run)); run *= 2) {
    items = merge_runs(items, run);
  }
  return items;
}

}  // namespace

void add_sort(const Context& context, const Node& node, TensorId out) {
  const int axis = node.axes[0];
  std::vector<int> others = sequence(0, node.shape.size());
  others.erase(others.begin() + axis);
  const Sorter sorter{context, node, out, Axis::of(others, node.shape)};
  const std::optional<Items> items = sorter.sorted(node.shape[axis]);
  if (!items) return;

  Index row = variables(node.shape);
  const Expr position = row[axis];
  row.erase(row.begin() + axis);
  const Term result = items->at(sorter.words, flatten(row, sorter.rows.sizes), position);
  const Term body = replace(node.body, Term::result(DType::int32), result);
  add_map(context, {.shape = node.shape, .dtype = node.dtype, .body = body}, out);
}

}  // namespace pumice::kernels
