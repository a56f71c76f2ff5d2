#include <algorithm>

#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {
namespace {

// One team would be slow over a longer row, so it is cut into segments of `segment_length`.
constexpr int64_t longest_whole_row = 32768;
constexpr int64_t segment_length = 4096;

// The running totals of whole segments, in the node's shape with segments along its axis.
TensorId add_segment_totals(const Context& context, const Node& node, const Expr& segments) {
  const int axis = node.axes[0];
  const DType type = node.operands[Role::element].type();
  Node totals{.kind = Kind::reduce, .shape = node.shape, .dtype = type, .inner = {segment_length}};
  totals.shape[axis] = segments;
  totals.combine = node.combine;
  totals.body = Term::result(type);
  Index index = variables(totals.shape);
  index[axis] = index[axis] * segment_length + Expr::index(std::ssize(index), segment_length);
  totals.operands = {{Role::element, masked(node.operands[Role::element], index,
                                            less(index[axis], node.shape[axis]),
                                            identity_of(node.combine, type))}};
  Layout layout{.dtype = type, .order = sequence(0, index.size()), .padded = true};
  std::swap(layout.order[axis], layout.order.back());
  const TensorId each = context.scratch(totals.shape, layout);
  add_node(context, totals, each);

  Node running = totals;
  running.kind = Kind::scan;
  running.inner = {};
  running.axes = {axis};
  running.operands = {{Role::element, Term::load(each, type, variables(totals.shape))}};
  const TensorId result = context.scratch(totals.shape, layout);
  add_node(context, running, result);
  return result;
}

}  // namespace

void add_scan(const Context& context, const Node& node, TensorId out) {
  const TensorPlan tensor = context.tensor(out);
  const int axis = node.axes[0];
  const DType type = node.operands[Role::element].type();
  const Term identity = identity_of(node.combine, type);
  const Expr& length = node.shape[axis];
  const bool whole = context.shapes.holds(less_equal(length, longest_whole_row));
  const Expr per_row = whole ? 1 : ceil_div(length, segment_length);
  const Expr quads = whole ? ceil_div(length, 4) : segment_length / 4;
  const Axis rows =
      Axis::of({tensor.layout.order.begin(), tensor.layout.order.end() - 1}, node.shape);
  const Expr segments = rows.extent() * per_row;

  Index index(node.shape.size());
  rows.place(argument(0, segments) / per_row, index);
  const Expr segment = argument(0, segments) % per_row;
  Term before = identity;
  if (!whole) {
    index[axis] = segment - 1;
    const Term totals = Term::load(add_segment_totals(context, node, per_row), type, index);
    before = guard(less(0, segment), totals, identity);
  }
  index[axis] = segment * segment_length + 4 * argument(1, quads) + component();
  const Expr active = less(index[axis], length);

  int team = 1;
  while (team < context.group_size() &&
         team < std::min<int64_t>(quads.range().max, quads.constant() ? 256 : 64)) {
    team *= 2;
  }
  Builder shader = context.shader("scan");
  shader.constant("TEAM", team);
  shader.constant("IS_INT64", int{type == DType::int64});
  shader.type("Value", type);
  shader.param("segment_count", segments);
  shader.param("quad_count", quads);
  shader.read("load", masked(node.operands[Role::element], index, active, identity));
  shader.read("total_before", before);
  define_combine(shader, node.combine, type);
  shader.write("store", out, offset_in(tensor, index), masked(node.body, index, active),
               less(index[axis], round_up(length, 4)));
  context.add("scan", shader.finish(context.group_size()),
              ceil_div(segments * team, context.group_size()), numel(node.shape));
}

}  // namespace pumice::kernels
