// What the matmul kernels share: the sizes, the result, and where a group's tile lies.

@param row_count, column_count, depth_count, tile_count
// The batch, first row and first column, in x, y and z.
@read tile_of(group)
@type Result
// Only the vector kernel computes a gate.
@read finish(batch, row, column_quad; vec4 sum, vec4 gated)
@write store(batch, row, column_quad; Result value)

// Finishing may load, as a bias or a residual. Without a branch around it, the loads of several
// quads are under way at once, so a quad past the edge finishes its neighbour instead.
Result finish_near(int batch, int row, int column_quad, vec4 sum) {
  return finish(batch, min(row, row_count - 1), min(column_quad, (column_count >> 2) - 1), sum, sum);
}

void store_inside(int batch, int row, int column_quad, Result value) {
  if (row < row_count && 4 * column_quad < column_count) store(batch, row, column_quad, value);
}
