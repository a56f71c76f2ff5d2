// Matmul on NVIDIA's workgroup-wide matrices, for operands that are plain strided arrays of halves.
// The driver moves the tiles through shared memory itself.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_shader_16bit_storage : require
@variants parameters

@constant TILE_M, TILE_N, TILE_DEPTH, UNROLL, HALF_RESULT
@param row_count, column_count, depth_count, tile_count, left_pitch, right_pitch, result_pitch
@buffer left, right, result
// The batch, first row and first column, in x, y and z.
@read tile_of(group)
// Where a batch starts in left, right and result, in x, y and z.
@read starts_of(batch)
@read finish(batch, row, column; vec4 sum)

#define Tile(type, rows, columns, use) coopmat<type, gl_ScopeWorkgroup, rows, columns, use>
#define Sums Tile(float, TILE_M, TILE_N, gl_MatrixUseAccumulator)

// The masks tell the compiler what is aligned, so that it moves 16 bytes at a time.
#define MATRIX(name, clamp, rows, columns, pitch)                       \
  tensorLayoutNV<2, clamp> name = createTensorLayoutNV(2, clamp);       \
  name = setTensorLayoutDimensionNV(name, rows, columns);               \
  name = setTensorLayoutStrideNV(name, uint(pitch) & ~7u, 1);

#define STEP(depth)                                                                              \
  {                                                                                              \
    Tile(float16_t, TILE_M, TILE_DEPTH, gl_MatrixUseA) a;                                        \
    Tile(float16_t, TILE_DEPTH, TILE_N, gl_MatrixUseB) b;                                        \
    coopMatLoadTensorNV(a, left, starts.x,                                                       \
                        sliceTensorLayoutNV(left_matrix, tile.y, TILE_M, depth, TILE_DEPTH));    \
    coopMatLoadTensorNV(b, right, starts.y,                                                      \
                        sliceTensorLayoutNV(right_matrix, tile.z, TILE_N, depth, TILE_DEPTH),    \
                        transposed);                                                             \
    sums = coopMatMulAdd(a, b, sums);                                                            \
  }

uvec3 tile;

float finish_element(const in uint row, const in uint column, const in float sum) {
  return finish(int(tile.x), int(tile.y + row), int(tile.z + column), vec4(sum)).x;
}

void multiply() {
  uvec3 starts = uvec3(starts_of(int(tile.x)).xyz) & ~7u;
  tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
  Sums sums = Sums(0.0);
  uint depth = 0, end = uint(depth_count) & ~7u;

  // Inside the matrices, loads need no bounds checks.
  if (tile.y + TILE_M <= row_count && tile.z + TILE_N <= column_count) {
    MATRIX(left_matrix, gl_CooperativeMatrixClampModeUndefinedNV, row_count, end, left_pitch)
    MATRIX(right_matrix, gl_CooperativeMatrixClampModeUndefinedNV, column_count, end, right_pitch)
    [[dont_unroll]] for (uint left_over = end / (UNROLL * TILE_DEPTH); left_over > 0; --left_over) {
      [[unroll]] for (int i = 0; i < UNROLL; ++i, depth += TILE_DEPTH) STEP(depth)
    }
  }
  MATRIX(left_matrix, gl_CooperativeMatrixClampModeConstantNV, row_count, end, left_pitch)
  MATRIX(right_matrix, gl_CooperativeMatrixClampModeConstantNV, column_count, end, right_pitch)
  [[dont_unroll]] for (; depth < end; depth += TILE_DEPTH) STEP(depth)

  coopMatPerElementNV(sums, sums, finish_element);
  MATRIX(result_matrix, gl_CooperativeMatrixClampModeConstantNV, row_count, uint(column_count) & ~7u, result_pitch)
#if HALF_RESULT
  Tile(float16_t, TILE_M, TILE_N, gl_MatrixUseAccumulator) stored =
      Tile(float16_t, TILE_M, TILE_N, gl_MatrixUseAccumulator)(sums);
#else
  Sums stored = sums;
#endif
  coopMatStoreTensorNV(stored, result, starts.z,
                       sliceTensorLayoutNV(result_matrix, tile.y, TILE_M, tile.z, TILE_N));
}

void main() {
  if (group_index() < tile_count) {
    tile = uvec3(tile_of(group_index()).xyz);
    tile.yz = tile.yz / uvec2(TILE_M, TILE_N) * uvec2(TILE_M, TILE_N);
    multiply();
  }
}
