// GEMM and convolution in fp32. Tiles of A and B pass through shared memory, and each thread sums a
// block of the result in registers. With K_SLICES, so many sets of threads take different parts of
// each tile's K (split-K within the workgroup), which keeps the device busy when the result is small.
@variants dtype, storage, packing, parameters

// THREADS_M by THREADS_N threads each take BLOCK_M rows and BLOCK_N quads of columns. With PREFETCH,
// each tile is on its way into registers while the one before is multiplied.
@constant THREADS_M, THREADS_N, K_SLICES, BLOCK_M, BLOCK_N, TILE_K, PREFETCH
@read load_a(batch, row, k_quad)
@read load_b(batch, column, k_quad)
@include epilogue.glsl

const int TILE_M = THREADS_M * BLOCK_M;
const int TILE_N = THREADS_N * BLOCK_N * 4;
const int K_QUADS = TILE_K / 4;
// An odd pitch puts neighbouring lines in different banks.
const int PITCH = K_QUADS + 1;
const int LINES_PER_PASS = GROUP_SIZE / K_QUADS;
const int A_LOADS = (TILE_M + LINES_PER_PASS - 1) / LINES_PER_PASS;
const int B_LOADS = (TILE_N + LINES_PER_PASS - 1) / LINES_PER_PASS;
const int TILE_QUADS = (TILE_M + TILE_N) * PITCH;
const int EXCHANGE_QUADS = K_SLICES > 1 ? GROUP_SIZE * BLOCK_N : 0;

shared vec4 tiles[TILE_QUADS > EXCHANGE_QUADS ? TILE_QUADS : EXCHANGE_QUADS];

ivec3 tile;
vec4 next_a[A_LOADS], next_b[B_LOADS];
vec4 sums[BLOCK_M][BLOCK_N];

void fetch(int first_k) {
  int quad = first_k / 4 + thread_index() % K_QUADS, line = thread_index() / K_QUADS;
  [[unroll]] for (int i = 0; i < A_LOADS; ++i) {
    int row = (line + i * LINES_PER_PASS) % TILE_M;
    next_a[i] = load_a(tile.x, min(tile.y + row, size_m - 1), quad);
  }
  [[unroll]] for (int i = 0; i < B_LOADS; ++i) {
    int column = (line + i * LINES_PER_PASS) % TILE_N;
    next_b[i] = load_b(tile.x, min(tile.z + column, size_n - 1), quad);
  }
}

// Columns are kept by their component in a quad, so that neighbouring threads read neighbouring lines.
int b_line(int column_quad, int component) { return TILE_M + component * (TILE_N / 4) + column_quad; }

void share() {
  int quad = thread_index() % K_QUADS, line = thread_index() / K_QUADS;
  [[unroll]] for (int i = 0; i < A_LOADS; ++i) {
    int row = line + i * LINES_PER_PASS;
    if (row < TILE_M) tiles[row * PITCH + quad] = next_a[i];
  }
  [[unroll]] for (int i = 0; i < B_LOADS; ++i) {
    int column = line + i * LINES_PER_PASS;
    if (column < TILE_N) tiles[b_line(column / 4, column % 4) * PITCH + quad] = next_b[i];
  }
}

void accumulate(int m, int n, int slice) {
  UNROLL_ON_GPU for (int step = 0; step < K_QUADS / K_SLICES; ++step) {
    int quad = step * K_SLICES + slice;
    vec4 rows[BLOCK_M];
    [[unroll]] for (int i = 0; i < BLOCK_M; ++i) rows[i] = tiles[(i * THREADS_M + m) * PITCH + quad];
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
      [[unroll]] for (int component = 0; component < 4; ++component) {
        vec4 b = tiles[b_line(j * THREADS_N + n, component) * PITCH + quad];
        [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
          vec4 a = rows[i];
          sums[i][j][component] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sums[i][j][component]))));
        }
      }
    }
  }
}

#if K_SLICES > 1
// The slices exchange their sums one row of a block at a time, and take turns to finish them.
void finish_block(int m, int n, int slice) {
  const int TURNS = (BLOCK_M + K_SLICES - 1) / K_SLICES;
  vec4 totals[TURNS][BLOCK_N];
  [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
    barrier();
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) tiles[j * GROUP_SIZE + thread_index()] = sums[i][j];
    barrier();
    if (slice != i % K_SLICES) continue;
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
      vec4 total = vec4(0.0);
      [[unroll]] for (int other = 0; other < K_SLICES; ++other) {
        total += tiles[j * GROUP_SIZE + (other * THREADS_M + m) * THREADS_N + n];
      }
      totals[i / K_SLICES][j] = total;
    }
  }
  [[unroll]] for (int turn = 0; turn < TURNS; ++turn) {
    int i = turn * K_SLICES + slice, row = tile.y + i * THREADS_M + m;
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
      int quad = tile.z / 4 + j * THREADS_N + n;
      if (i < BLOCK_M) store_inside(tile.x, row, quad, epilogue_near(tile.x, row, quad, totals[turn][j]));
    }
  }
}
#else
void finish_block(int m, int n, int slice) {
  [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
    int quad = tile.z / 4 + j * THREADS_N + n;
    Result values[BLOCK_M];
    [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
      values[i] = epilogue_near(tile.x, tile.y + i * THREADS_M + m, quad, sums[i][j]);
    }
    [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
      store_inside(tile.x, tile.y + i * THREADS_M + m, quad, values[i]);
    }
  }
}
#endif

void multiply() {
  int n = thread_index() % THREADS_N;
  int m = thread_index() / THREADS_N % THREADS_M;
  int slice = thread_index() / (THREADS_M * THREADS_N);
  [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) sums[i][j] = vec4(0.0);
  }
  const bool ahead = PREFETCH == 1;
  if (ahead && size_k > 0) fetch(0);
  for (int first_k = 0; first_k < size_k; first_k += TILE_K) {
    if (!ahead) fetch(first_k);
    barrier();
    share();
    barrier();
    if (ahead && first_k + TILE_K < size_k) fetch(first_k + TILE_K);
    accumulate(m, n, slice);
  }
  finish_block(m, n, slice);
}

void main() {
  if (group_index() < tile_count) {
    tile = tile_of(group_index()).xyz;
    multiply();
  }
}
