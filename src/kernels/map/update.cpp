#include "ir/graph/update.hpp"

#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {

void add_update(const Context& context, const Node& node, NodeId old) {
  const Update update = update_of(node, old);
  // The plan's sizes may leave nothing to write, as for the part of a ring after its end.
  if (update.value == Term::load(old, node.dtype, update.element)) return;
  const TensorPlan box{update.extents, Layout::dense(node.dtype, node.shape.size())};
  const Quad quad(box);
  const Expr offset = substitute(flatten(update.element, node.shape), quad.index);
  const Expr first_component = substitute(offset, {0});
  const Term value = bits_if_moved(context, update.value, node.dtype);

  Builder shader = context.shader("update");
  shader.param("quad_count", quad.count);
  shader.read("changes", masked(update.changes, quad.index, quad.active));
  shader.type("Value", value.type());
  shader.read("compute", masked(value, quad.index, quad.active));
  shader.write("store", old, first_component / 4 * 4 + component(), Term::result(value.type()));
  context.add("update", shader.finish(context.group_size()),
              ceil_div(quad.count, context.group_size()));
  context.program.kernels.back().bytes = 2 * box.bytes();
}

}  // namespace pumice::kernels
