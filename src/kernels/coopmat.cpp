#include "kernels/coopmat.hpp"

#include <algorithm>

#include "kernels/hardware.hpp"

namespace pumice::kernels {

std::optional<MatrixShape> best_matrix_shape(const Target& target) {
  std::optional<MatrixShape> best;
  for (const MatrixShape& shape : target.matrix_shapes) {
    if (shape.operands != DType::float16 || shape.sums != DType::float32) continue;
    if (shape.m % 8 != 0 || shape.n % 8 != 0 || shape.k % 8 != 0) continue;
    if (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k) best = shape;
  }
  return best;
}

std::optional<MatrixShape> with_fp16_sums(const Target& target, MatrixShape shape) {
  shape.sums = DType::float16;
  return std::ranges::count(target.matrix_shapes, shape) > 0 ? std::optional(shape) : std::nullopt;
}

Needs matrix_needs(const Target& target) {
  return {{Feature::matrices, Feature::fp16_arithmetic}, matrix_subgroup_size(target)};
}

void define_matrix_shape(Builder& shader, const MatrixShape& matrix) {
  shader.constant("MATRIX_M", matrix.m);
  shader.constant("MATRIX_N", matrix.n);
  shader.constant("MATRIX_K", matrix.k);
}

}  // namespace pumice::kernels
