#include "kernels/product.hpp"

namespace pumice::kernels {

void add_vector_product(const Context& context, const Product& product, const ProductSize& size) {
  // Teams grow until their reads coalesce, and on while the device has room.
  const int64_t threads_to_fill = int64_t{context.target.compute_units} * 1024;
  int team = 1;
  while (team < context.group_size() && team * 8 < size.depth &&
         (team < 32 || size.batch * size.columns / 4 * team < threads_to_fill)) {
    team *= 2;
  }
  Builder shader = context.shader("vector_product", context.team_tier());
  shader.constant("TEAM", team);
  const Expr groups = product.define_grid(shader, 1, context.group_size() / team * 4);
  product.define_in_quads(context, shader, team * 8);
  product.add(context, shader.finish(context.group_size()), groups);
}

}  // namespace pumice::kernels
