// GEMM, and convolution by implicit im2col, on cooperative matrices of fp16.
@variants storage, packing, parameters

// An operand is read in units of eight halves, along lines: the rows of A and the columns of B, or one
// line for each k if it is TRANSPOSED, and so contiguous along M or N.
@constant A_TRANSPOSED, B_TRANSPOSED
@read load_a(batch, line, octet)
@read load_b(batch, line, octet)

#define A_LINES (A_TRANSPOSED == 1 ? TILE_K : TILE_M)
#define B_LINES (B_TRANSPOSED == 1 ? TILE_K : TILE_N)
#define A_UNITS (TILE_M * TILE_K / 8 / A_LINES)
#define B_UNITS (TILE_N * TILE_K / 8 / B_LINES)
// An odd pitch puts neighbouring lines in different banks.
#define A_PITCH (A_UNITS | 1)
#define B_PITCH (B_UNITS | 1)
#define B_START (A_LINES * A_PITCH)
#define OPERAND_UNITS (B_START + B_LINES * B_PITCH)
#define K_END size_k
@include coopmat_tiling.glsl

uvec4 next_a[LOADS_OF(A_LINES * A_UNITS)], next_b[LOADS_OF(B_LINES * B_UNITS)];

#if A_TRANSPOSED
#define A_OCTET load_a(tile.x, first_k + int(line), (tile.y >> 3) + int(unit))
#define LOAD_A(a, row, k) coopMatLoad(a, tiles, k * A_PITCH + row / 8, A_PITCH, BY_COLUMNS)
#else
#define A_OCTET load_a(tile.x, min(tile.y + int(line), size_m - 1), (first_k >> 3) + int(unit))
#define LOAD_A(a, row, k) coopMatLoad(a, tiles, row * A_PITCH + k / 8, A_PITCH, BY_ROWS)
#endif
#if B_TRANSPOSED
#define B_OCTET load_b(tile.x, first_k + int(line), (tile.z >> 3) + int(unit))
#define LOAD_B(b, column, k) \
  coopMatLoad(b, tiles, B_START + k * B_PITCH + column / 8, B_PITCH, BY_ROWS)
#else
#define B_OCTET \
  load_b(tile.x, min(tile.z + int(line), size_n - 1), (first_k >> 3) + int(unit))
#define LOAD_B(b, column, k) \
  coopMatLoad(b, tiles, B_START + column * B_PITCH + k / 8, B_PITCH, BY_COLUMNS)
#endif

void fetch(int first_k) {
  FOR_OWN_UNITS(A_LINES, A_UNITS, next_a[i] = A_OCTET)
  FOR_OWN_UNITS(B_LINES, B_UNITS, next_b[i] = B_OCTET)
}

void share() {
  FOR_OWN_UNITS(A_LINES, A_UNITS, tiles[line * A_PITCH + unit] = next_a[i])
  FOR_OWN_UNITS(B_LINES, B_UNITS, tiles[B_START + line * B_PITCH + unit] = next_b[i])
}

void accumulate() {
  UNROLL_STEPS for (uint step = 0; step < TILE_K / MATRIX_K / K_SLICES; ++step) {
    uint k = (step * K_SLICES + slice) * MATRIX_K;
    MatrixB b[BLOCK_N];
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
      uint column = (n * BLOCK_N + j) * MATRIX_N;
      LOAD_B(b[j], column, k);
    }
    [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
      MatrixA a;
      uint row = (m * BLOCK_M + i) * MATRIX_M;
      LOAD_A(a, row, k);
      [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) running[i][j] = coopMatMulAdd(a, b[j], running[i][j]);
    }
  }
}

int row_of(uint line) { return tile.y + int(line); }
