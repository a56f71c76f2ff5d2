// Matrix products and convolutions: which dimensions are which, and which kernel takes them.
#include "kernels/matmul/matmul.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/symbolic/polynomial.hpp"
#include "kernels/matmul/vector_product.hpp"

namespace pumice::kernels {
namespace {

// lavapipe cuts very long loops short.
constexpr int64_t most_depth = 65536;

Term element(const Product& product, const Term& operand, const Axis& side, const Expr& line,
             const Expr& step) {
  Index index(product.node.domain().size());
  product.batch.place(argument(0, product.batch.extent()), index);
  const Expr in_side = side.place(line, index);
  const Expr in_depth = product.depth.place(step, index);
  return masked(operand, index, both(in_side, in_depth));
}

// Returns whether there is such an element.
Expr place_result(const Product& product, Index& index) {
  index.resize(product.node.shape.size());
  product.batch.place(argument(0, product.batch.extent()), index);
  product.rows.place(argument(1, product.rows.extent()), index);
  return product.columns.place(4 * argument(2, product.columns.extent() / 4) + lane(), index);
}

// In a product of halves, unpacked weights are rounded by the kernels that must, and not otherwise.
Term factor(const Node& node, const Term& operand) {
  const bool rounds = operand.op() == Op::cast && operand.target() == DType::float16;
  const bool spared = rounds && node.half_operands && contains(operand, Op::field);
  return spared ? cast(operand.args()[0], DType::float32) : operand;
}

bool is_convolution(const Node& node) {
  return node.inner.size() > 1 && node.shape.size() > node.inner.size();
}

}  // namespace

double product_time(const TileCost& tile, const ProductSize& size, const Target& target) {
  constexpr double registers_per_unit = 65536;
  auto tiles = [](int64_t extent, int length) {
    return std::ceil(static_cast<double>(extent) / length);
  };
  const double groups = static_cast<double>(size.batch) * tiles(size.rows, tile.rows) *
                        tiles(size.columns, tile.columns);
  const double per_unit = std::ceil(groups / target.compute_units);
  const double together = std::max(1.0, std::floor(registers_per_unit / tile.registers));
  const double steps = tiles(size.depth, tile.depth);
  return per_unit * (steps * tile.busy_per_step + tile.busy_to_finish) +
         std::ceil(per_unit / together) * (steps * tile.wait_per_step + tile.wait_to_finish);
}

std::optional<Product> Product::of(const Context& context, const Node& node, TensorId out) {
  const std::vector<int> order = context.tensor(out).layout.order;
  Term left = factor(node, node.operands[Role::lhs]);
  Term right = factor(node, node.operands[Role::rhs]);
  if (order.empty() || (depends_on(left, order.back()) && depends_on(right, order.back())))
    return {};
  if (depends_on(left, order.back())) std::swap(left, right);

  std::vector<int> batch;
  std::vector<int> rows;
  std::vector<int> columns;
  for (int dim : order) {
    const bool in_right = depends_on(right, dim) || dim == order.back();
    (!in_right ? rows : depends_on(left, dim) ? batch : columns).push_back(dim);
  }
  const Shape domain = node.domain();
  return Product{node,
                 out,
                 left,
                 right,
                 Axis::of(batch, domain),
                 Axis::of(rows, domain),
                 Axis::of(columns, domain, true),
                 Axis::of(sequence(order.size(), domain.size()), domain, true)};
}

bool Product::is_vector(const Context& context) const {
  return context.shapes.holds(less_equal(rows.extent(), 1)) &&
         context.shapes.holds(less_equal(depth.extent(), most_depth));
}

Term Product::along_depth(const Term& operand, const Axis& side, int width, int depth_step) const {
  const Expr pieces = round_up(max(depth.extent(), 1), depth_step) / width;
  return element(*this, operand, side, argument(1, side.extent()),
                 width * argument(2, pieces) + lane(width));
}

Term Product::across_depth(const Term& operand, const Axis& side, int width, int depth_step,
                           int side_step) const {
  const Expr pieces = round_up(side.extent(), side_step) / width;
  return element(*this, operand, side, width * argument(2, pieces) + lane(width),
                 argument(1, round_up(max(depth.extent(), 1), depth_step)));
}

Term Product::finished(const Term& body) const {
  Index index;
  const Expr active = place_result(*this, index);
  return masked(body, index, active);
}

void Product::define_result(const Context& context, Builder& shader, const Term& body) const {
  Index index;
  place_result(*this, index);
  shader.type("Result", body.type());
  shader.read("finish", finished(body));
  shader.write("store", out, offset_in(context.tensor(out), index), Term::result(body.type()));
}

Expr Product::define_grid(Builder& shader, int tile_rows, int tile_columns) const {
  // Columns vary fastest, so that neighbouring groups share rows. Where there are many, a band of
  // rows goes along together, so that the groups that run at once cover a square, which reads
  // least.
  const Expr down = ceil_div(rows.extent(), tile_rows);
  const Expr across = ceil_div(columns.extent(), tile_columns);
  const int64_t band =
      down.constant() && across.range().min >= 32 ? std::gcd(down.offset(), 16) : 1;
  const Shape grid{batch.extent(), down / band, across, band};
  Index tile = unflatten(argument(0, numel(grid)), grid);
  tile[1] = tile[1] * band + tile[3];
  shader.param("row_count", rows.extent());
  shader.param("column_count", columns.extent());
  shader.param("depth_count", depth.extent());
  shader.param("tile_count", numel(grid));
  const Expr corner = choose(less(lane(), 2), tile[1] * tile_rows, tile[2] * tile_columns);
  shader.read("tile_of", Term::index(choose(less(lane(), 1), tile[0], corner)));
  return numel(grid);
}

void Product::add(const Context& context, Shader shader, const Expr& groups) const {
  context.add(is_convolution(node) ? "conv" : "matmul", std::move(shader), groups,
              2 * numel(node.domain()));
}

void add_matmul(const Context& context, const Node& node, TensorId out) {
  const auto product = Product::of(context, node, out);
  if (!product || numel(node.inner) == 0) {
    add_reduce(context, node, out);
    return;
  }
  if (!context.shapes.holds(less_equal(product->depth.extent(), most_depth))) {
    add_in_parts(context, node, out, most_depth / 8);
    return;
  }
  if (product->is_vector(context)) {
    add_vector_product(context, *product, nullptr, nullptr);
    return;
  }
  const ProductSize size{
      context.estimate(product->batch.extent()), context.class_size(product->rows.extent()),
      context.class_size(product->columns.extent()), context.estimate(product->depth.extent())};
  if (!node.half_operands || !add_matrix_product(context, *product, size)) {
    add_tiled_product(context, *product, size);
  }
}

}  // namespace pumice::kernels
