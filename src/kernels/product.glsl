// What the matmul kernels share: the sizes, the result, and where a group's tile lies.

@param row_count, column_count, depth_count, tile_count
// The batch, first row and first column, in x, y and z.
@read tile_of(group)
@write store(batch, row, column_quad; vec4 sum)
