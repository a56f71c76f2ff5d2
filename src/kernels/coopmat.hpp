#pragma once

#include "kernels/context.hpp"

// What the kernels on cooperative matrices share.
namespace pumice::kernels {

/// The largest of the device's cooperative matrix shapes that the kernels can use.
std::optional<MatrixShape> best_matrix_shape(const Target& target);
/// The same shape with sums in fp16, if the device has that.
std::optional<MatrixShape> with_fp16_sums(const Target& target, MatrixShape shape);
Needs matrix_needs(const Target& target);
/// Defines what coopmat.glsl declares.
void define_matrix_shape(Builder& shader, const MatrixShape& matrix);

}  // namespace pumice::kernels
