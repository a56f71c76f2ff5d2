#include "ops/lower/table.hpp"

namespace pumice::ops {

// One line per file that holds operators.
// clang-format off
#define PUMICE_FAMILIES(X) \
  /* Computation. */       \
  X(unary) X(arithmetic) X(logic) X(activation) X(factory) X(reduction) X(matmul) \
  X(einsum) X(attention) X(convolution) X(pooling) X(normalization) X(loss) X(recurrent) \
  X(cumulative) X(order) X(numbers) X(bits) X(distributions) X(dropout) X(refusal) \
  X(grouped_matmul) \
  /* Special functions, and small matrices. */ \
  X(gamma) X(gaussian) X(bessel) X(polynomials) X(solve) X(qr) X(spectral) X(matrix_exp) \
  /* Data movement. */     \
  X(reshape) X(slice) X(strided) X(rearrange) X(concat) X(pad) X(im2col) \
  X(resample) X(antialias) X(grid) X(gather) X(bag) X(scatter) X(regions) X(deform) \
  /* Control flow, and sizes from data. */ \
  X(control_flow) X(nonzero) X(unique) X(histogram) X(segments) X(nms) \
  /* ExecuTorch and quantisation. */ \
  X(executorch) X(quantize) X(quantized_layers) \
  /* Complex numbers. All but the first two extend operators of the families before them. */ \
  X(fft) X(stft) X(complex_functions) X(complex_by_parts) X(complex_reductions) \
  /* End. */
// clang-format on

#define PUMICE_DECLARE(family) void add_##family(Table& table);
PUMICE_FAMILIES(PUMICE_DECLARE)
#undef PUMICE_DECLARE

const Table& table() {
  static const Table all = [] {
    Table made;
#define PUMICE_ADD(family) add_##family(made);
    PUMICE_FAMILIES(PUMICE_ADD)
#undef PUMICE_ADD
    return made;
  }();
  return all;
}

}  // namespace pumice::ops
