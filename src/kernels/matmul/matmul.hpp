#pragma once

#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {

/// A matmul node as batches of C[M, N] = A[M, K] B[N, K]', where each of the four may be several of
/// the node's dimensions. A convolution is the same by implicit im2col: M is its pixels, N its
/// filters, K its window times its channels, and the term `a` reads the image through the window.
///
/// Quads of the result run along N. Where the output is packed along a dimension of the node's
/// first operand, that one is therefore B.
struct Matmul {
  const Context& context;
  const Node& node;
  TensorId out;
  Term a;
  Term b;
  Axis batch;
  Axis m;
  Axis n;
  Axis k;

  /// Nothing where the output is packed along a dimension that both operands share.
  static std::optional<Matmul> of(const Context& context, const Node& node, TensorId out);

  /// Whether M is 1.
  bool is_gemv() const;
  /// Whether the operand is contiguous along its `side`, M or N, and not along K, as `b` is in
  /// `a @ b`.
  bool is_transposed(const Term& operand, const Axis& side) const;

  /// An operand as a function of batch, line and chunk. A line is a row of A or a column of B, and
  /// a chunk is `width` elements along K. Zeros follow K up to a multiple of `k_step`.
  Term along_k(const Term& operand, const Axis& side, int width, int k_step) const;
  /// A transposed operand: there is a line for each k, and chunks run along `side` up to a multiple
  /// of `side_step`.
  Term along_side(const Term& operand, const Axis& side, int width, int k_step,
                  int side_step) const;
  /// A term of the result's elements, as a function of batch, row and quad of columns.
  Term at_result(const Term& body) const;

  /// These two define what epilogue.glsl declares. The second returns the number of workgroups.
  void define_epilogue(Builder& shader, const Term& body) const;
  Expr define_grid(Builder& shader, int tile_m, int tile_n) const {
    return define_grid(shader, tile_m, tile_n, ceil_div(m.extent(), tile_m));
  }
  /// For an algorithm that has its own number of tiles `down` M.
  Expr define_grid(Builder& shader, int tile_m, int tile_n, const Expr& down) const;
  /// Defines what sum_overflow.glsl declares.
  void define_overflow_check(Builder& shader, bool fp16_sums) const;
  /// "conv" or "matmul".
  const char* kind() const;
  void add(Shader shader, const Expr& groups) const;
};

}  // namespace pumice::kernels
