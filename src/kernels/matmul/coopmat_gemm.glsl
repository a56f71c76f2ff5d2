// GEMM, and convolution by implicit im2col, on cooperative matrices of fp16.
@variants storage, packing, parameters

// An operand is read in units of eight halves, along lines: the rows of A and the columns of B, or one
// line for each k if it is TRANSPOSED, and so contiguous along M or N.
@constant A_TRANSPOSED, B_TRANSPOSED
@read load_a(batch, line, octet)
@read load_b(batch, line, octet)
// Weights of fewer than 16 BITS are read in chunks of 16 bytes instead, each with one scale. They stay
// packed on their way, so that nothing waits for them until they move to shared memory.
@constant BITS
@read load_b_scale(batch, column, chunk)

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

#define OCTETS_PER_CHUNK (16 / BITS)
#define B_CHUNKS (B_UNITS / OCTETS_PER_CHUNK)
uvec4 next_a[DEPTH][LOADS_OF(A_LINES * A_UNITS)], next_b[DEPTH][LOADS_OF(B_LINES * B_CHUNKS)];
#if BITS < 16
@include quantized.glsl
uint next_scales[DEPTH][LOADS_OF(B_LINES * B_CHUNKS)];
#endif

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
#define B_CHUNK(load, shift) load(tile.x, min(tile.z + int(line), size_n - 1), (first_k >> shift) + int(unit))
#define B_OCTET B_CHUNK(load_b, 3)
#define LOAD_B(b, column, k) \
  coopMatLoad(b, tiles, B_START + column * B_PITCH + k / 8, B_PITCH, BY_COLUMNS)
#endif

void fetch(int slot, int first_k) {
  FOR_OWN_UNITS(A_LINES, A_UNITS, next_a[slot][i] = A_OCTET)
#if BITS < 16
  // Spare threads load too, which costs less than a branch.
  const int SHIFT = BITS == 4 ? 5 : 4;
  FOR_OWN_UNITS(LOADS_OF(B_LINES * B_CHUNKS) * GROUP_SIZE / B_CHUNKS, B_CHUNKS,
                (next_b[slot][i] = uvec4(B_CHUNK(load_b, SHIFT)), next_scales[slot][i] = uint(B_CHUNK(load_b_scale, SHIFT).x)))
#else
  FOR_OWN_UNITS(B_LINES, B_UNITS, next_b[slot][i] = B_OCTET)
#endif
}

#if BITS < 16
void share_chunk(uint at, uvec4 chunk, uint scale) {
  [[unroll]] for (int octet = 0; octet < OCTETS_PER_CHUNK; ++octet) tiles[at + octet] = unpack_halves(chunk, octet, scale, size_k >> 31);
}
#endif

void share(int slot) {
  FOR_OWN_UNITS(A_LINES, A_UNITS, tiles[line * A_PITCH + unit] = next_a[slot][i])
#if BITS < 16
  FOR_OWN_UNITS(B_LINES, B_CHUNKS, share_chunk(B_START + line * B_PITCH + unit * OCTETS_PER_CHUNK, next_b[slot][i], next_scales[slot][i]))
#else
  FOR_OWN_UNITS(B_LINES, B_UNITS, tiles[B_START + line * B_PITCH + unit] = next_b[slot][i])
#endif
}

void accumulate(int slot, int first_k) {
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
