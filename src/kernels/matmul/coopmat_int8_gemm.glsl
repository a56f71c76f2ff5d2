// GEMM on cooperative matrices of int8, of quantised weights and activations that quantize_activations.glsl has
// rounded. Each group of 32 along K is summed exactly, and then scaled.
@variants storage, parameters

#define LINES (TILE_M + TILE_N)
#define GROUPS (TILE_K / 32)
// A unit has 16 bytes, or 8 if a matrix is no deeper.
#define GROUP_UNITS (MATRIX_K == 8 ? 4 : 2)
// An odd pitch puts neighbouring lines in different banks.
#define PITCH (GROUP_UNITS * GROUPS | 1)
#define OPERAND_UNITS (LINES * PITCH)
#define K_END size_k
@include coopmat_tiling.glsl
@include int8_operands.glsl

#define BytesA coopmat<int8_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define BytesB coopmat<int8_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Exact coopmat<int, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
const uint STEPS = 32 / MATRIX_K;

// By group, those of A's lines and then those of B's.
shared float scales[GROUPS * LINES];
Group next_a[DEPTH][LOADS_OF(TILE_M * GROUPS)], next_b[DEPTH][LOADS_OF(TILE_N * GROUPS)];

void fetch(int slot, int first_k) {
  FOR_OWN_UNITS(TILE_M, GROUPS, next_a[slot][i] = load_group(false, tile.x, min(tile.y + int(line), size_m - 1), (first_k >> 5) + int(unit)))
  FOR_OWN_UNITS(TILE_N, GROUPS, next_b[slot][i] = load_group(true, tile.x, min(tile.z + int(line), size_n - 1), (first_k >> 5) + int(unit)))
}

void share_group(bool of_b, Group loaded, uint line, uint group) {
  [[unroll]] for (int i = 0; i < GROUP_UNITS; ++i) {
    uvec4 bytes = bytes_of(of_b, loaded, 2 * i / GROUP_UNITS);
    tiles[line * PITCH + GROUP_UNITS * group + i] = GROUP_UNITS == 4 && i % 2 == 1 ? bytes.zwxy : bytes;
  }
  scales[group * LINES + line] = loaded.scale;
}

void share(int slot) {
  FOR_OWN_UNITS(TILE_M, GROUPS, share_group(false, next_a[slot][i], line, unit))
  FOR_OWN_UNITS(TILE_N, GROUPS, share_group(true, next_b[slot][i], TILE_M + line, unit))
}

void accumulate(int slot, int first_k) {
  [[dont_unroll]] for (uint group = 0; group < GROUPS; ++group) {
    BytesB b[BLOCK_N][STEPS];
    Accumulator column_scales[BLOCK_N];
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
      uint line = TILE_M + (n * BLOCK_N + j) * MATRIX_N;
      [[unroll]] for (uint k = 0; k < STEPS; ++k) coopMatLoad(b[j][k], tiles, line * PITCH + GROUP_UNITS * group + k, PITCH, BY_COLUMNS);
      // A stride of 0 repeats one line.
      coopMatLoad(column_scales[j], scales, group * LINES + line, 0, BY_ROWS);
    }
    [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
      uint line = (m * BLOCK_M + i) * MATRIX_M;
      BytesA a[STEPS];
      Accumulator row_scales;
      [[unroll]] for (uint k = 0; k < STEPS; ++k) coopMatLoad(a[k], tiles, line * PITCH + GROUP_UNITS * group + k, PITCH, BY_ROWS);
      coopMatLoad(row_scales, scales, group * LINES + line, 0, BY_COLUMNS);
      [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
        Exact exact = Exact(0);
        [[unroll]] for (uint k = 0; k < STEPS; ++k) exact = coopMatMulAdd(a[k], b[j][k], exact);
        sums[i][j] = sums[i][j] + Accumulator(exact) * (row_scales * column_scales[j]);
      }
    }
  }
}

int row_of(uint line) { return tile.y + int(line); }
