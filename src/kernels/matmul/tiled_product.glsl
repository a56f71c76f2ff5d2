// Matmul and convolution on any device. Tiles of both operands pass through shared memory, and each
// thread sums a small block of the result in registers. SLICES sets of threads take different
// parts of the depth, which keeps the device busy when the result is small.
@variants dtype, storage, packing, parameters

// THREADS_M by THREADS_N threads each take BLOCK_M rows and BLOCK_N quads of columns.
@constant THREADS_M, THREADS_N, SLICES, BLOCK_M, BLOCK_N, TILE_DEPTH
@read left(batch, row, depth_quad)
@read right(batch, column, depth_quad)
@include product.glsl

const int TILE_M = THREADS_M * BLOCK_M;
const int TILE_N = THREADS_N * BLOCK_N * 4;
const int DEPTH_QUADS = TILE_DEPTH / 4;
// An odd pitch puts neighbouring lines in different banks.
const int PITCH = DEPTH_QUADS + 1;
const int LINES_PER_PASS = GROUP_SIZE / DEPTH_QUADS;
const int LEFT_LOADS = (TILE_M + LINES_PER_PASS - 1) / LINES_PER_PASS;
const int RIGHT_LOADS = (TILE_N + LINES_PER_PASS - 1) / LINES_PER_PASS;
const int TILE_QUADS = (TILE_M + TILE_N) * PITCH;
const int EXCHANGE_QUADS = SLICES > 1 ? GROUP_SIZE * BLOCK_N : 0;

shared vec4 tiles[TILE_QUADS > EXCHANGE_QUADS ? TILE_QUADS : EXCHANGE_QUADS];

ivec3 tile;
vec4 next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
vec4 sums[BLOCK_M][BLOCK_N];

void fetch(int depth) {
  int quad = depth / 4 + thread_index() % DEPTH_QUADS, line = thread_index() / DEPTH_QUADS;
  [[unroll]] for (int i = 0; i < LEFT_LOADS; ++i) {
    int row = (line + i * LINES_PER_PASS) % TILE_M;
    next_left[i] = left(tile.x, min(tile.y + row, row_count - 1), quad);
  }
  [[unroll]] for (int i = 0; i < RIGHT_LOADS; ++i) {
    int column = (line + i * LINES_PER_PASS) % TILE_N;
    next_right[i] = right(tile.x, min(tile.z + column, column_count - 1), quad);
  }
}

// Columns are kept by their lane in a quad, so that neighbouring threads read neighbouring lines.
int right_line(int column_quad, int lane) { return TILE_M + lane * (TILE_N / 4) + column_quad; }

void share() {
  int quad = thread_index() % DEPTH_QUADS, line = thread_index() / DEPTH_QUADS;
  [[unroll]] for (int i = 0; i < LEFT_LOADS; ++i) {
    int row = line + i * LINES_PER_PASS;
    if (row < TILE_M) tiles[row * PITCH + quad] = next_left[i];
  }
  [[unroll]] for (int i = 0; i < RIGHT_LOADS; ++i) {
    int column = line + i * LINES_PER_PASS;
    if (column < TILE_N) tiles[right_line(column / 4, column % 4) * PITCH + quad] = next_right[i];
  }
}

void accumulate(int m, int n, int slice) {
  UNROLL_ON_GPU for (int step = 0; step < DEPTH_QUADS / SLICES; ++step) {
    int quad = step * SLICES + slice;
    vec4 rows[BLOCK_M];
    [[unroll]] for (int i = 0; i < BLOCK_M; ++i) rows[i] = tiles[(i * THREADS_M + m) * PITCH + quad];
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
      [[unroll]] for (int lane = 0; lane < 4; ++lane) {
        vec4 b = tiles[right_line(j * THREADS_N + n, lane) * PITCH + quad];
        [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
          vec4 a = rows[i];
          sums[i][j][lane] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sums[i][j][lane]))));
        }
      }
    }
  }
}

#if SLICES > 1
// The slices exchange their sums one row of a block at a time, and take turns to finish them.
void finish_block(int m, int n, int slice) {
  const int TURNS = (BLOCK_M + SLICES - 1) / SLICES;
  vec4 totals[TURNS][BLOCK_N];
  [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
    barrier();
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) tiles[j * GROUP_SIZE + thread_index()] = sums[i][j];
    barrier();
    if (slice != i % SLICES) continue;
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
      vec4 total = vec4(0.0);
      [[unroll]] for (int other = 0; other < SLICES; ++other) {
        total += tiles[j * GROUP_SIZE + (other * THREADS_M + m) * THREADS_N + n];
      }
      totals[i / SLICES][j] = total;
    }
  }
  [[unroll]] for (int turn = 0; turn < TURNS; ++turn) {
    int i = turn * SLICES + slice, row = tile.y + i * THREADS_M + m;
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
      int quad = tile.z / 4 + j * THREADS_N + n;
      if (i < BLOCK_M) store_inside(tile.x, row, quad, finish_near(tile.x, row, quad, totals[turn][j]));
    }
  }
}
#else
void finish_block(int m, int n, int slice) {
  [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
    int quad = tile.z / 4 + j * THREADS_N + n;
    Result values[BLOCK_M];
    [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
      values[i] = finish_near(tile.x, tile.y + i * THREADS_M + m, quad, sums[i][j]);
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
  // A GPU fetches each tile while it multiplies the one before.
  const bool ahead = SOFTWARE == 0;
  if (ahead && depth_count > 0) fetch(0);
  for (int depth = 0; depth < depth_count; depth += TILE_DEPTH) {
    if (!ahead) fetch(depth);
    barrier();
    share();
    barrier();
    if (ahead && depth + TILE_DEPTH < depth_count) fetch(depth + TILE_DEPTH);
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
