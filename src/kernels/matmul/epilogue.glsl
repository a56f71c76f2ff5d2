// What the matmul kernels share: the sizes, where a workgroup's tile lies, and the epilogue, which
// is whatever was fused after the sum: a bias, an activation, a residual.

@param size_m, size_n, size_k, tile_count
// The batch, first row and first column, in x, y and z.
@read tile_of(group)
@type Result
// Only the GEMV computes a gate.
@read epilogue(batch, row, column_quad; vec4 sum, vec4 gated)
@write store(batch, row, column_quad; Result value)

// An epilogue may load. Without a branch around it, the loads of several quads are under way at
// once, so a quad past the edge takes the place of the last one inside.
Result epilogue_near(int batch, int row, int column_quad, vec4 sum) {
  return epilogue(batch, min(row, size_m - 1), min(column_quad, (size_n >> 2) - 1), sum, sum);
}

void store_inside(int batch, int row, int column_quad, Result value) {
  if (row < size_m && 4 * column_quad < size_n) store(batch, row, column_quad, value);
}
