// GEMM and convolution without shared memory, for phones, where that is no faster than the cache.
// Each thread loads its own THREAD_M rows of A and THREAD_N columns of B, and never waits for another.
@variants storage, packing, parameters

// With FP16_SUMS a chunk is eight halves, and otherwise a quad.
@constant TILE_M, TILE_N, THREAD_M, THREAD_N
@read load_a(batch, row, chunk)
@read load_b(batch, column, chunk)
@include epilogue.glsl
@include sum_overflow.glsl

#define FOR_ROWS [[unroll]] for (int i = 0; i < THREAD_M; ++i)
#define FOR_COLUMNS [[unroll]] for (int j = 0; j < THREAD_N; ++j)

#if FP16_SUMS
// Eight products are summed in fp16, the even and the odd ones side by side.
float add_products(float sum, uvec4 a, uvec4 b) {
  f16vec2 pair = unpackFloat2x16(a.x) * unpackFloat2x16(b.x);
  [[unroll]] for (int i = 1; i < 4; ++i) pair = fma(unpackFloat2x16(a[i]), unpackFloat2x16(b[i]), pair);
  return sum + float(pair.x + pair.y);
}
#define Chunk uvec4
const int CHUNK_K = 8;
#else
float add_products(float sum, vec4 a, vec4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
#define Chunk vec4
const int CHUNK_K = 4;
#endif

void main() {
  if (group_index() >= tile_count) return;
  ivec3 tile = tile_of(group_index()).xyz;
  int row = tile.y + thread_index() / (TILE_N / THREAD_N) * THREAD_M;
  int column = tile.z + thread_index() % (TILE_N / THREAD_N) * THREAD_N;
  if (row >= size_m || column >= size_n) return;

  vec4 sums[THREAD_M][THREAD_N / 4];
  FOR_ROWS FOR_COLUMNS sums[i][j / 4][j % 4] = 0.0;
  [[dont_unroll]] for (int chunk = 0; chunk * CHUNK_K < size_k; ++chunk) {
    Chunk rows[THREAD_M];
    FOR_ROWS rows[i] = load_a(tile.x, min(row + i, size_m - 1), chunk);
    FOR_COLUMNS {
      Chunk b = load_b(tile.x, min(column + j, size_n - 1), chunk);
      FOR_ROWS sums[i][j / 4][j % 4] = add_products(sums[i][j / 4][j % 4], rows[i], b);
    }
  }
  [[unroll]] for (int j = 0, quad = column / 4; j < THREAD_N / 4; ++j, ++quad) {
    uint suspects = 0;
    FOR_ROWS {
      store_inside(tile.x, row + i, quad, epilogue_near(tile.x, row + i, quad, sums[i][j]));
      suspects |= suspects_in(sums[i][j], i);
    }
    check_sums(tile.x, row, quad, suspects);
  }
}
