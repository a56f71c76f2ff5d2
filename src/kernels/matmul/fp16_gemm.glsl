// GEMM and convolution in packed fp16 arithmetic. A unit is eight halves of one line, and each
// instruction takes two neighbours along K, so a result's even and odd products are summed side by
// side. No operand then needs its halves swapped or repeated, which some compilers do at a cost.
@variants storage, packing, parameters

// So many products are summed in fp16, and then added into fp32.
@constant SHORT_SUM
#define UNIT_K 8
@include float_operands.glsl

void share_block(int side, Block block, int line, int k) {
  if (!TRANSPOSED(side)) {
    put_unit(side, line, k, block.loads[0]);
    return;
  }
#if A_TRANSPOSED || B_TRANSPOSED
  [[unroll]] for (int pair = 0; pair < 4; ++pair) {
    uvec4 first, second;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      f16vec2 even = unpackFloat2x16(block.loads[2 * i][pair]), odd = unpackFloat2x16(block.loads[2 * i + 1][pair]);
      first[i] = packFloat2x16(f16vec2(even.x, odd.x));
      second[i] = packFloat2x16(f16vec2(even.y, odd.y));
    }
    put_unit(side, line + 2 * pair, k, first);
    put_unit(side, line + 2 * pair + 1, k, second);
  }
#endif
}

#define FOR_ROWS [[unroll]] for (int i = 0; i < THREAD_M; ++i)
#define FOR_COLUMNS [[unroll]] for (int j = 0; j < THREAD_N; ++j)

const int STEPS = TILE_K / UNIT_K / K_SLICES, SUM_STEPS = 2 * SHORT_SUM / UNIT_K;
f16vec2 short_sums[THREAD_M][THREAD_N];

// Whether a short sum starts at this step of the tile. It may run on over several tiles.
bool starts_sum(int first_k, int step) {
  if (SUM_STEPS <= STEPS) return step % SUM_STEPS == 0;
  return step % STEPS == 0 && (uint(first_k / TILE_K * STEPS + step) % SUM_STEPS == 0 || first_k + step / STEPS * TILE_K >= size_k);
}

void accumulate(int first_k) {
  UNROLL_STEPS for (int step = 0; step < STEPS; ++step) {
    if (starts_sum(first_k, step)) FOR_ROWS FOR_COLUMNS short_sums[i][j] = f16vec2(0.0);
    int k_unit = step * K_SLICES + slice;
    uvec4 columns[THREAD_N];
    FOR_COLUMNS columns[j] = own_unit(B, j, k_unit);
    FOR_ROWS {
      uvec4 row = own_unit(A, i, k_unit);
      [[unroll]] for (int k = 0; k < 4; ++k) {
        FOR_COLUMNS short_sums[i][j] = fma(unpackFloat2x16(row[k]), unpackFloat2x16(columns[j][k]), short_sums[i][j]);
      }
    }
    if (starts_sum(first_k, step + 1)) FOR_ROWS FOR_COLUMNS sums[i][j / 4][j % 4] += float(short_sums[i][j].x + short_sums[i][j].y);
  }
}
