#include "kernels/product.hpp"
#include "kernels/tuning.hpp"

namespace pumice::kernels {
namespace {

/// Element (line, k) of a batch is at start + line * pitch + k.
struct Strided {
  TensorId tensor;
  /// In terms of the batch, as argument 0.
  Expr start;
  Expr pitch;
};

// `index_of` gives the tensor's index for the node's, where `lines` and `along` are to be walked.
std::optional<Strided> as_strided(const Context& context, const Product& product, const Term& load,
                                  const Axis& lines, const Axis& along) {
  if (load.op() != Op::load || numel(along.sizes) != along.extent() || along.extent() % 8 != 0)
    return {};
  const TensorPlan tensor = context.tensor(load.node());
  if (tensor.layout.storage != Storage::buffer ||
      shader::pieces_of(tensor, context.target, context.shapes) > 1) {
    return {};
  }
  auto offset = [&](const Expr& line, const Expr& k) {
    Index index(product.node.shape.size() + product.node.inner.size());
    product.batch.place(argument(0, product.batch.extent()), index);
    lines.place(line, index);
    along.place(k, index);
    return offset_in(tensor, substitute(load, index).exprs());
  };
  const Expr line = argument(1, lines.extent());
  const Expr k = argument(2, along.extent());
  const Expr start = offset(0, 0);
  const Expr rest = offset(line, k) - start - k;
  const Expr pitch = substitute(rest, {0, 0, 1, 0});
  const bool linear =
      rest == line * pitch && pitch.on_host() && proven(less_equal(along.extent(), pitch));
  if (!linear || start % 8 != 0 || pitch % 8 != 0) return {};
  return Strided{load.node(), start, pitch};
}

}  // namespace

bool add_tensor_product(const Context& context, const Product& product, const ProductSize& size) {
  if (context.target.tier < Tier::matrix2) return false;
  const auto o = forced("P2");
  if (!o) return false;
  const int tile_rows = (*o)[0], tile_columns = (*o)[1], tile_depth = (*o)[2], unroll = (*o)[3],
            threads = (*o)[4];
  (void)size;

  const Node& node = product.node;
  const DType stored = context.tensor(product.out).layout.dtype;
  const Term own = Term::load(product.out, stored, variables(node.shape));
  const auto left = as_strided(context, product, product.left, product.rows, product.depth);
  const auto right = as_strided(context, product, product.right, product.columns, product.depth);
  const auto result = as_strided(context, product, own, product.rows, product.columns);
  auto holds_halves = [&](const std::optional<Strided>& operand) {
    return operand && context.tensor(operand->tensor).layout.dtype == DType::float16;
  };
  if (!holds_halves(left) || !holds_halves(right) || !result) return false;
  if (stored != DType::float16 && stored != DType::float32) return false;

  Builder shader = context.shader("tensor_product", Tier::matrix2);
  shader.constant("TILE_M", tile_rows);
  shader.constant("TILE_N", tile_columns);
  shader.constant("TILE_DEPTH", tile_depth);
  shader.constant("UNROLL", unroll);
  shader.constant("HALF_RESULT", int{stored == DType::float16});
  const Expr groups = product.define_grid(shader, tile_rows, tile_columns);
  shader.param("left_pitch", left->pitch);
  shader.param("right_pitch", right->pitch);
  shader.param("result_pitch", result->pitch);
  shader.buffer("left", left->tensor, "float16_t", false);
  shader.buffer("right", right->tensor, "float16_t", false);
  shader.buffer("result", product.out, stored == DType::float16 ? "float16_t" : "float", true);
  shader.read("starts_of", in_lanes({left->start, right->start, result->start}));

  // Elements past the edge are computed and dropped, so they read their neighbour's inputs.
  Index index(node.shape.size());
  auto inside = [](int place, const Expr& extent, int tile) {
    return min(argument(place, round_up(extent, tile)), extent - 1);
  };
  product.batch.place(argument(0, product.batch.extent()), index);
  product.rows.place(inside(1, product.rows.extent(), tile_rows), index);
  product.columns.place(inside(2, product.columns.extent(), tile_columns), index);
  shader.read("finish", substitute(node.body, index));
  product.add(context, shader.finish(threads), groups);
  return true;
}

}  // namespace pumice::kernels
