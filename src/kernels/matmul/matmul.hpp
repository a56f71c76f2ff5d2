#pragma once

#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {

/// A matmul node as batches of left[rows, depth] times right[columns, depth]. The output is packed
/// along columns; where it is packed along the first operand's side, the operands change places.
struct Product {
  const Node& node;
  TensorId out;
  Term left;
  Term right;
  Axis batch;
  Axis rows;
  Axis columns;
  Axis depth;

  /// Nothing where the output is packed along a dimension that both operands share.
  static std::optional<Product> of(const Context& context, const Node& node, TensorId out);

  /// Whether it has one row, and so takes the vector kernel.
  bool is_vector(const Context& context) const;

  /// The operand along `side` as a function of batch, line and piece. A piece is `width` elements
  /// of depth, which may run on to a multiple of `depth_step`.
  Term along_depth(const Term& operand, const Axis& side, int width, int depth_step) const;
  /// The same with a line for each step of depth, and pieces that run on to a multiple of
  /// `side_step`.
  Term across_depth(const Term& operand, const Axis& side, int width, int depth_step,
                    int side_step) const;
  /// A term of the node's elements, as a function of batch, row and quad of columns.
  Term finished(const Term& body) const;
  void define_result(const Context& context, Builder& shader, const Term& body) const;
  /// Defines the sizes and the grid, and returns the number of groups.
  Expr define_grid(Builder& shader, int tile_rows, int tile_columns) const;
  void add(const Context& context, Shader shader, const Expr& groups) const;
};

/// The sizes to tune a product for.
struct ProductSize {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

/// What one workgroup of a tiling costs, in nanoseconds. It keeps its compute unit busy, and it
/// waits for memory; groups that share a unit wait at the same time.
struct TileCost {
  int rows;
  int columns;
  int depth;
  double registers;
  double busy_per_step;
  double busy_to_finish;
  double wait_per_step;
  double wait_to_finish;
};

double product_time(const TileCost& tile, const ProductSize& size, const Target& target);

void add_tiled_product(const Context& context, const Product& product, const ProductSize& size);
/// False where the device's cooperative matrices do not suit.
bool add_matrix_product(const Context& context, const Product& product, const ProductSize& size);

}  // namespace pumice::kernels
