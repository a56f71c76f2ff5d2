#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {

void add_search(const Context& context, const Node& node, TensorId out) {
  const Quad quad(context.tensor(out));
  Expr step = 0;
  for (int which = 0; which < 4; ++which)
    step = step + equal(component(), which) * argument(1 + which, node.inner[0]);
  Index index = quad.index;
  index.push_back(step);

  Builder shader = context.shader("search");
  shader.param("quad_count", quad.count);
  shader.param("step_count", node.inner[0]);
  shader.read("holds", masked(node.operands[Role::element], index, quad.active));
  shader.write("store", out, quad.offset, masked(node.body, quad.index, quad.active));
  context.add("search", shader.finish(context.group_size()),
              ceil_div(quad.count, context.group_size()));
}

}  // namespace pumice::kernels
