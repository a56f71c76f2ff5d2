#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {
namespace {

// Wide merges trade comparisons, which a GPU has to spare, for dispatches.
constexpr int first_ways = 128;
constexpr int later_ways = 16;

// Merges the runs of `order`, or single elements if there is none, and returns the new order.
TensorId add_merge(const Context& context, const Node& node, const Axis& rows,
                   std::optional<TensorId> order, int64_t run_length) {
  const int axis = node.axes[0];
  const Expr& length = node.shape[axis];
  const DType type = node.operands[Role::element].type();
  const TensorId merged = context.scratch({rows.extent(), length}, Layout::dense(DType::int32, 2));
  const Expr row = argument(0, rows.extent());
  const Expr position = argument(1, length);
  const Term source =
      order ? Term::load(*order, DType::int32, {row, position}) : Term::index(position);
  Index index(node.shape.size());
  rows.place(row, index);
  index[axis] = order ? Expr::data(source, length) : position;

  Builder shader = context.shader("sort");
  shader.constant("WAYS", order ? later_ways : first_ways);
  shader.type("Key", type);
  shader.param("element_count", numel(node.shape));
  shader.param("row_length", length);
  shader.param("run_length", run_length);
  shader.read("key", substitute(node.operands[Role::element], index));
  shader.read("is_less", apply(Op::less, {Term::result(type, 0), Term::result(type, 1)}));
  shader.write("move", merged, row * length + argument(2, length), source, less(component(), 1));
  context.add("sort", shader.finish(context.group_size()),
              ceil_div(numel(node.shape), context.group_size()));
  return merged;
}

}  // namespace

void add_sort(const Context& context, const Node& node, TensorId out) {
  const int axis = node.axes[0];
  std::vector<int> others = sequence(0, node.shape.size());
  others.erase(others.begin() + axis);
  const Axis rows = Axis::of(others, node.shape);
  TensorId order = add_merge(context, node, rows, std::nullopt, 1);
  for (int64_t run = first_ways; !context.shapes.holds(less_equal(node.shape[axis], run));
       run *= later_ways) {
    order = add_merge(context, node, rows, order, run);
  }

  Index row = variables(node.shape);
  const Expr position = row[axis];
  row.erase(row.begin() + axis);
  const Term result = Term::load(order, DType::int32, {flatten(row, rows.sizes), position});
  const Term body = replace(node.body, Term::result(DType::int32), result);
  add_map(context, {.shape = node.shape, .dtype = node.dtype, .body = body}, out);
}

}  // namespace pumice::kernels
