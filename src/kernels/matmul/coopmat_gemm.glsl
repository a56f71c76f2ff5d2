// GEMM and convolution on cooperative matrices: fp16 operands, fp32 sums. Tiles of A and B pass
// through shared memory while the next ones are on their way into registers. With K_SLICES, so many
// sets of subgroups take different parts of each tile's K (split-K within the workgroup), which
// keeps the device busy when the result is small.
@variants storage, packing, parameters

// SUBGROUPS_M by SUBGROUPS_N subgroups each take BLOCK_M by BLOCK_N matrices of the result.
@constant SUBGROUPS_M, SUBGROUPS_N, K_SLICES, BLOCK_M, BLOCK_N, TILE_K
// An operand is read in octets of halves, along lines: the rows of A and the columns of B, or one
// line for each k if it is TRANSPOSED, and so contiguous along M or N.
@constant A_TRANSPOSED, B_TRANSPOSED
@read load_a(batch, line, octet)
@read load_b(batch, line, octet)
@include epilogue.glsl
@include coopmat.glsl

const uint TILE_M = SUBGROUPS_M * BLOCK_M * MATRIX_M;
const uint TILE_N = SUBGROUPS_N * BLOCK_N * MATRIX_N;
const uint A_LINES = A_TRANSPOSED == 1 ? TILE_K : TILE_M;
const uint B_LINES = B_TRANSPOSED == 1 ? TILE_K : TILE_N;
const uint A_OCTETS = TILE_M * TILE_K / 8 / A_LINES;
const uint B_OCTETS = TILE_N * TILE_K / 8 / B_LINES;
const uint A_LOADS = (A_LINES * A_OCTETS + GROUP_SIZE - 1) / GROUP_SIZE;
const uint B_LOADS = (B_LINES * B_OCTETS + GROUP_SIZE - 1) / GROUP_SIZE;
// An odd pitch puts neighbouring lines in different banks.
const uint A_PITCH = A_OCTETS | 1, B_PITCH = B_OCTETS | 1;
const uint B_START = A_LINES * A_PITCH;
const uint OPERANDS = B_START + B_LINES * B_PITCH;
// The result leaves in strips: one row of matrices from each subgroup.
const uint STRIP_ROWS = SUBGROUPS_M * MATRIX_M;
const uint STRIP_PITCH = TILE_N / 4 + 1;
const uint STRIPS = K_SLICES * STRIP_ROWS * STRIP_PITCH;
const uint LINE_STEP = GROUP_SIZE / (TILE_N / 4);
const uint AT_ONCE = STRIP_ROWS % (4 * LINE_STEP) == 0 ? 4 : STRIP_ROWS % (2 * LINE_STEP) == 0 ? 2 : 1;

shared uvec4 tiles[OPERANDS > STRIPS ? OPERANDS : STRIPS];

ivec3 tile;
uint thread, m, n, slice;
uvec4 next_a[A_LOADS], next_b[B_LOADS];
Accumulator sums[BLOCK_M][BLOCK_N];

// Runs `action` for each octet `i` of an operand's tile that this thread moves.
#define FOR_OWN_OCTETS(LOADS, LINES, OCTETS, action)                      \
  [[unroll]] for (uint i = 0; i < LOADS; ++i) {                           \
    uint line = thread / OCTETS + i * (GROUP_SIZE / OCTETS);              \
    uint octet = thread % OCTETS;                                         \
    if (LINES * OCTETS % GROUP_SIZE == 0 || line < LINES) action;         \
  }

#if A_TRANSPOSED
#define A_OCTET load_a(tile.x, first_k + int(line), (tile.y >> 3) + int(octet))
#define LOAD_A(a, row, k) coopMatLoad(a, tiles, k * A_PITCH + row / 8, A_PITCH, BY_COLUMNS)
#else
#define A_OCTET load_a(tile.x, min(tile.y + int(line), size_m - 1), (first_k >> 3) + int(octet))
#define LOAD_A(a, row, k) coopMatLoad(a, tiles, row * A_PITCH + k / 8, A_PITCH, BY_ROWS)
#endif
#if B_TRANSPOSED
#define B_OCTET load_b(tile.x, first_k + int(line), (tile.z >> 3) + int(octet))
#define LOAD_B(b, column, k) \
  coopMatLoad(b, tiles, B_START + k * B_PITCH + column / 8, B_PITCH, BY_ROWS)
#else
#define B_OCTET \
  load_b(tile.x, min(tile.z + int(line), size_n - 1), (first_k >> 3) + int(octet))
#define LOAD_B(b, column, k) \
  coopMatLoad(b, tiles, B_START + column * B_PITCH + k / 8, B_PITCH, BY_COLUMNS)
#endif

void fetch(int first_k) {
  FOR_OWN_OCTETS(A_LOADS, A_LINES, A_OCTETS, next_a[i] = A_OCTET)
  FOR_OWN_OCTETS(B_LOADS, B_LINES, B_OCTETS, next_b[i] = B_OCTET)
}

void share() {
  FOR_OWN_OCTETS(A_LOADS, A_LINES, A_OCTETS, tiles[line * A_PITCH + octet] = next_a[i])
  FOR_OWN_OCTETS(B_LOADS, B_LINES, B_OCTETS,
                 tiles[B_START + line * B_PITCH + octet] = next_b[i])
}

void accumulate() {
  UNROLL_ON_GPU for (uint step = 0; step < TILE_K / MATRIX_K / K_SLICES; ++step) {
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
      [[unroll]] for (uint other = 1; other < K_SLICES; ++other) {
        sum += uintBitsToFloat(tiles[(other * STRIP_ROWS + line) * STRIP_PITCH + quad]);
      }
      rows[i] = tile.y + int((line / MATRIX_M * BLOCK_M + strip) * MATRIX_M + line % MATRIX_M);
      values[i] = epilogue_near(tile.x, rows[i], column_quad, sum);
    }
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) store_inside(tile.x, rows[i], column_quad, values[i]);
  }
}

void multiply() {
  fetch(0);
  [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) sums[i][j] = Accumulator(0.0);
  }
  [[dont_unroll]] for (int first_k = 0; first_k < size_k; first_k += TILE_K) {
    barrier();
    share();
    barrier();
    if (first_k + TILE_K < size_k) fetch(first_k + TILE_K);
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
