// Matmul and convolution on cooperative matrices: fp16 operands, fp32 sums. Tiles pass through two
// buffers of shared memory while later ones are on their way into registers. SLICES sets of
// subgroups take different parts of the depth, which keeps the device busy when the result is small.
@variants storage, packing, parameters

// SUBGROUPS_M by SUBGROUPS_N subgroups each take BLOCK_M by BLOCK_N matrices of the result.
@constant SUBGROUPS_M, SUBGROUPS_N, SLICES, BLOCK_M, BLOCK_N, TILE_DEPTH
// How many tiles are in flight.
@constant AHEAD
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
const uint BUFFER = (TILE_M + TILE_N) * PITCH;
// The result leaves in strips: one row of matrices from each subgroup.
const uint STRIP_ROWS = SUBGROUPS_M * MATRIX_M;
const uint STRIP_PITCH = TILE_N / 4 + 1;
const uint STRIPS = SLICES * STRIP_ROWS * STRIP_PITCH;

shared uvec4 tiles[2 * BUFFER > STRIPS ? 2 * BUFFER : STRIPS];

ivec3 tile;
uint thread, m, n, slice;
uvec4 next_left[AHEAD][LEFT_LOADS], next_right[AHEAD][RIGHT_LOADS];
Sums sums[BLOCK_M][BLOCK_N];

void fetch(int slot, int depth) {
  int octet = (depth >> 3) + int(thread % DEPTH_OCTETS);
  uint line = thread / DEPTH_OCTETS;
  [[unroll]] for (uint i = 0; i < LEFT_LOADS; ++i) {
    uint row = line + i * LINES_PER_PASS;
    if (TILE_M % LINES_PER_PASS == 0 || row < TILE_M) {
      next_left[slot][i] = left(tile.x, min(tile.y + int(row), row_count - 1), octet);
    }
  }
  [[unroll]] for (uint i = 0; i < RIGHT_LOADS; ++i) {
    uint column = line + i * LINES_PER_PASS;
    if (TILE_N % LINES_PER_PASS == 0 || column < TILE_N) {
      next_right[slot][i] = right(tile.x, min(tile.z + int(column), column_count - 1), octet);
    }
  }
}

void share(int slot, uint base) {
  uint line = thread / DEPTH_OCTETS, first = base + line * PITCH + thread % DEPTH_OCTETS;
  [[unroll]] for (uint i = 0; i < LEFT_LOADS; ++i) {
    if (TILE_M % LINES_PER_PASS == 0 || line + i * LINES_PER_PASS < TILE_M) {
      tiles[first + i * LINES_PER_PASS * PITCH] = next_left[slot][i];
    }
  }
  [[unroll]] for (uint i = 0; i < RIGHT_LOADS; ++i) {
    if (TILE_N % LINES_PER_PASS == 0 || line + i * LINES_PER_PASS < TILE_N) {
      tiles[first + (TILE_M + i * LINES_PER_PASS) * PITCH] = next_right[slot][i];
    }
  }
}

void accumulate(uint base) {
  UNROLL_ON_GPU for (uint step = 0; step < TILE_DEPTH / MATRIX_K / SLICES; ++step) {
    uint first = base + (step * SLICES + slice) * (MATRIX_K / 8);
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

void finish_strip(uint i) {
  barrier();
  [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
    uint first = (slice * STRIP_ROWS + m * MATRIX_M) * STRIP_PITCH + (n * BLOCK_N + j) * (MATRIX_N / 4);
    coopMatStore(sums[i][j], tiles, first, STRIP_PITCH, BY_ROWS);
  }
  barrier();
  const uint quads = STRIP_ROWS * TILE_N / 4;
  UNROLL_ON_GPU for (uint pass = 0; pass < (quads + GROUP_SIZE - 1) / GROUP_SIZE; ++pass) {
    uint at = pass * GROUP_SIZE + thread, line = at / (TILE_N / 4), quad = at % (TILE_N / 4);
    int row = tile.y + int((line / MATRIX_M * BLOCK_M + i) * MATRIX_M + line % MATRIX_M);
    int column_quad = (tile.z >> 2) + int(quad);
    if (at >= quads || row >= row_count || 4 * column_quad >= column_count) continue;
    vec4 sum = uintBitsToFloat(tiles[line * STRIP_PITCH + quad]);
    [[unroll]] for (uint other = 1; other < SLICES; ++other) {
      sum += uintBitsToFloat(tiles[(other * STRIP_ROWS + line) * STRIP_PITCH + quad]);
    }
    store(tile.x, row, column_quad, sum);
  }
}

void multiply() {
  [[unroll]] for (int slot = 0; slot < AHEAD; ++slot) {
    if (slot * TILE_DEPTH < depth_count) fetch(slot, slot * TILE_DEPTH);
  }
  [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) sums[i][j] = Sums(0.0);
  }
  uint base = 0;
  for (int first = 0; first < depth_count; first += AHEAD * TILE_DEPTH) {
    [[unroll]] for (int slot = 0; slot < AHEAD; ++slot) {
      int depth = first + slot * TILE_DEPTH;
      if (slot > 0 && depth >= depth_count) continue;
      share(slot, base);
      if (depth + AHEAD * TILE_DEPTH < depth_count) fetch(slot, depth + AHEAD * TILE_DEPTH);
      barrier();
      accumulate(base);
      base = BUFFER - base;
    }
  }
  [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) finish_strip(i);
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
