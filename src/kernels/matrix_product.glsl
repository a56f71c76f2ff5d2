// Matmul and convolution on cooperative matrices: fp16 operands, fp32 sums. Tiles pass through
// shared memory while the next is on its way into registers. SLICES sets of
// subgroups take different parts of the depth, which keeps the device busy when the result is small.
@variants storage, packing, parameters

// SUBGROUPS_M by SUBGROUPS_N subgroups each take BLOCK_M by BLOCK_N matrices of the result.
@constant SUBGROUPS_M, SUBGROUPS_N, SLICES, BLOCK_M, BLOCK_N, TILE_DEPTH
@read_halves left(batch, row, depth_octet)
@read_halves right(batch, column, depth_octet)
@include product.glsl
@include matrices.glsl

const uint TILE_M = SUBGROUPS_M * BLOCK_M * MATRIX_M;
const uint TILE_N = SUBGROUPS_N * BLOCK_N * MATRIX_N;
const uint DEPTH_OCTETS = TILE_DEPTH / 8;
// An odd pitch puts neighbouring lines in different banks.
const uint PITCH = DEPTH_OCTETS + 1;
const uint LINES_PER_PASS = GROUP_SIZE / DEPTH_OCTETS;
const uint LEFT_LOADS = (TILE_M + LINES_PER_PASS - 1) / LINES_PER_PASS;
const uint RIGHT_LOADS = (TILE_N + LINES_PER_PASS - 1) / LINES_PER_PASS;
const uint OPERANDS = (TILE_M + TILE_N) * PITCH;
// The result leaves in strips: one row of matrices from each subgroup.
const uint STRIP_ROWS = SUBGROUPS_M * MATRIX_M;
const uint STRIP_PITCH = TILE_N / 4 + 1;
const uint STRIPS = SLICES * STRIP_ROWS * STRIP_PITCH;
const uint LINE_STEP = GROUP_SIZE / (TILE_N / 4);
const uint AT_ONCE = STRIP_ROWS % (4 * LINE_STEP) == 0 ? 4 : STRIP_ROWS % (2 * LINE_STEP) == 0 ? 2 : 1;

shared uvec4 tiles[OPERANDS > STRIPS ? OPERANDS : STRIPS];

ivec3 tile;
uint thread, m, n, slice;
uvec4 next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
Sums sums[BLOCK_M][BLOCK_N];

void fetch(int depth) {
  int octet = (depth >> 3) + int(thread % DEPTH_OCTETS);
  uint line = thread / DEPTH_OCTETS;
  [[unroll]] for (uint i = 0; i < LEFT_LOADS; ++i) {
    uint row = line + i * LINES_PER_PASS;
    if (TILE_M % LINES_PER_PASS == 0 || row < TILE_M) {
      next_left[i] = left(tile.x, min(tile.y + int(row), row_count - 1), octet);
    }
  }
  [[unroll]] for (uint i = 0; i < RIGHT_LOADS; ++i) {
    uint column = line + i * LINES_PER_PASS;
    if (TILE_N % LINES_PER_PASS == 0 || column < TILE_N) {
      next_right[i] = right(tile.x, min(tile.z + int(column), column_count - 1), octet);
    }
  }
}

void share() {
  uint line = thread / DEPTH_OCTETS, first = line * PITCH + thread % DEPTH_OCTETS;
  [[unroll]] for (uint i = 0; i < LEFT_LOADS; ++i) {
    if (TILE_M % LINES_PER_PASS == 0 || line + i * LINES_PER_PASS < TILE_M) {
      tiles[first + i * LINES_PER_PASS * PITCH] = next_left[i];
    }
  }
  [[unroll]] for (uint i = 0; i < RIGHT_LOADS; ++i) {
    if (TILE_N % LINES_PER_PASS == 0 || line + i * LINES_PER_PASS < TILE_N) {
      tiles[first + (TILE_M + i * LINES_PER_PASS) * PITCH] = next_right[i];
    }
  }
}

void accumulate() {
  UNROLL_ON_GPU for (uint step = 0; step < TILE_DEPTH / MATRIX_K / SLICES; ++step) {
    uint first = (step * SLICES + slice) * (MATRIX_K / 8);
    Right b[BLOCK_N];
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
      coopMatLoad(b[j], tiles, first + (TILE_M + (n * BLOCK_N + j) * MATRIX_N) * PITCH, PITCH,
                  BY_COLUMNS);
    }
    [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
      Left a;
      coopMatLoad(a, tiles, first + (m * BLOCK_M + i) * MATRIX_M * PITCH, PITCH,
                  BY_ROWS);
      [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
    }
  }
}

void finish_strip(uint strip) {
  barrier();
  // Registers cannot be indexed, and unrolling the caller would repeat the code that finishes.
  [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
    if (i != strip) continue;
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
      uint line = slice * STRIP_ROWS + m * MATRIX_M, quad = (n * BLOCK_N + j) * (MATRIX_N / 4);
      coopMatStore(sums[i][j], tiles, line * STRIP_PITCH + quad, STRIP_PITCH, BY_ROWS);
    }
  }
  barrier();

  uint quad = thread % (TILE_N / 4);
  int column_quad = (tile.z >> 2) + int(quad);
  [[dont_unroll]] for (uint first = thread / (TILE_N / 4); first < STRIP_ROWS; first += AT_ONCE * LINE_STEP) {
    Result values[AT_ONCE];
    int rows[AT_ONCE];
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
      uint line = first + i * LINE_STEP;
      vec4 sum = uintBitsToFloat(tiles[line * STRIP_PITCH + quad]);
      [[unroll]] for (uint other = 1; other < SLICES; ++other) {
        sum += uintBitsToFloat(tiles[(other * STRIP_ROWS + line) * STRIP_PITCH + quad]);
      }
      rows[i] = tile.y + int((line / MATRIX_M * BLOCK_M + strip) * MATRIX_M + line % MATRIX_M);
      values[i] = finish_near(tile.x, rows[i], column_quad, sum);
    }
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) store_inside(tile.x, rows[i], column_quad, values[i]);
  }
}

void multiply() {
  fetch(0);
  [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) sums[i][j] = Sums(0.0);
  }
  [[dont_unroll]] for (int depth = 0; depth < depth_count; depth += TILE_DEPTH) {
    barrier();
    share();
    barrier();
    if (depth + TILE_DEPTH < depth_count) fetch(depth + TILE_DEPTH);
    accumulate();
  }
  [[dont_unroll]] for (uint strip = 0; strip < BLOCK_M; ++strip) finish_strip(strip);
}

void main() {
  thread = thread_index();
  n = gl_SubgroupID % SUBGROUPS_N;
  m = gl_SubgroupID / SUBGROUPS_N % SUBGROUPS_M;
  slice = gl_SubgroupID / (SUBGROUPS_M * SUBGROUPS_N);
  if (group_index() < tile_count) {
    tile = tile_of(group_index()).xyz;
    multiply();
  }
}
