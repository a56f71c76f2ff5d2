#pragma once

#include "kernels/matmul/matmul.hpp"

// Matmuls in which each row picks its matrix from a stack, as in a mixture of experts. Few rows are
// a batch of GEMVs. Many are sorted by their matrix, and fill the tiles of a GEMM.
namespace pumice::kernels {

/// The one index from data in `b`, if it has only one and that does not vary along K.
std::optional<Expr> picked_matrix(const Node& node, const Term& b);

/// Of a batch of GEMVs: whether so many of its rows share a matrix that they should be grouped.
bool groups_rows(const Matmul& gemv);
void add_grouped_gemm(const Matmul& gemv);

}  // namespace pumice::kernels
