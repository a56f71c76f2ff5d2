// Matmul and convolution on cooperative matrices: fp16 operands, fp32 sums. Tiles pass through
// shared memory while the next is on its way into registers. SLICES sets of
// subgroups take different parts of the depth, which keeps the device busy when the result is small.
@variants storage, packing, parameters

// SUBGROUPS_M by SUBGROUPS_N subgroups each take BLOCK_M by BLOCK_N matrices of the result.
@constant SUBGROUPS_M, SUBGROUPS_N, SLICES, BLOCK_M, BLOCK_N, TILE_DEPTH
// An operand is read in lines of eight halves: a line per row or column, or with ACROSS a line per step of
// depth, for one that is contiguous that way.
@constant LEFT_ACROSS, RIGHT_ACROSS
@read left(batch, line, octet)
@read right(batch, line, octet)
@include product.glsl
@include matrices.glsl

const uint TILE_M = SUBGROUPS_M * BLOCK_M * MATRIX_M;
const uint TILE_N = SUBGROUPS_N * BLOCK_N * MATRIX_N;
const uint LEFT_LINES = LEFT_ACROSS == 1 ? TILE_DEPTH : TILE_M;
const uint RIGHT_LINES = RIGHT_ACROSS == 1 ? TILE_DEPTH : TILE_N;
const uint LEFT_OCTETS = TILE_M * TILE_DEPTH / 8 / LEFT_LINES;
const uint RIGHT_OCTETS = TILE_N * TILE_DEPTH / 8 / RIGHT_LINES;
const uint LEFT_LOADS = (LEFT_LINES * LEFT_OCTETS + GROUP_SIZE - 1) / GROUP_SIZE;
const uint RIGHT_LOADS = (RIGHT_LINES * RIGHT_OCTETS + GROUP_SIZE - 1) / GROUP_SIZE;
// An odd pitch puts neighbouring lines in different banks.
const uint LEFT_PITCH = LEFT_OCTETS | 1, RIGHT_PITCH = RIGHT_OCTETS | 1;
const uint RIGHT_START = LEFT_LINES * LEFT_PITCH;
const uint OPERANDS = RIGHT_START + RIGHT_LINES * RIGHT_PITCH;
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

// Runs `action` for each octet `i` of an operand's tile that this thread moves.
#define FOR_OWN_OCTETS(LOADS, LINES, OCTETS, action)                      \
  [[unroll]] for (uint i = 0; i < LOADS; ++i) {                           \
    uint line = thread / OCTETS + i * (GROUP_SIZE / OCTETS);              \
    uint octet = thread % OCTETS;                                         \
    if (LINES * OCTETS % GROUP_SIZE == 0 || line < LINES) action;         \
  }

#if LEFT_ACROSS
#define LEFT_OCTET left(tile.x, depth + int(line), (tile.y >> 3) + int(octet))
#define LOAD_LEFT(a, row, k) coopMatLoad(a, tiles, k * LEFT_PITCH + row / 8, LEFT_PITCH, BY_COLUMNS)
#else
#define LEFT_OCTET left(tile.x, min(tile.y + int(line), row_count - 1), (depth >> 3) + int(octet))
#define LOAD_LEFT(a, row, k) coopMatLoad(a, tiles, row * LEFT_PITCH + k / 8, LEFT_PITCH, BY_ROWS)
#endif
#if RIGHT_ACROSS
#define RIGHT_OCTET right(tile.x, depth + int(line), (tile.z >> 3) + int(octet))
#define LOAD_RIGHT(b, column, k) \
  coopMatLoad(b, tiles, RIGHT_START + k * RIGHT_PITCH + column / 8, RIGHT_PITCH, BY_ROWS)
#else
#define RIGHT_OCTET \
  right(tile.x, min(tile.z + int(line), column_count - 1), (depth >> 3) + int(octet))
#define LOAD_RIGHT(b, column, k) \
  coopMatLoad(b, tiles, RIGHT_START + column * RIGHT_PITCH + k / 8, RIGHT_PITCH, BY_COLUMNS)
#endif

void fetch(int depth) {
  FOR_OWN_OCTETS(LEFT_LOADS, LEFT_LINES, LEFT_OCTETS, next_left[i] = LEFT_OCTET)
  FOR_OWN_OCTETS(RIGHT_LOADS, RIGHT_LINES, RIGHT_OCTETS, next_right[i] = RIGHT_OCTET)
}

void share() {
  FOR_OWN_OCTETS(LEFT_LOADS, LEFT_LINES, LEFT_OCTETS, tiles[line * LEFT_PITCH + octet] = next_left[i])
  FOR_OWN_OCTETS(RIGHT_LOADS, RIGHT_LINES, RIGHT_OCTETS,
                 tiles[RIGHT_START + line * RIGHT_PITCH + octet] = next_right[i])
}

void accumulate() {
  UNROLL_ON_GPU for (uint step = 0; step < TILE_DEPTH / MATRIX_K / SLICES; ++step) {
    uint k = (step * SLICES + slice) * MATRIX_K;
    Right b[BLOCK_N];
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
      uint column = (n * BLOCK_N + j) * MATRIX_N;
      LOAD_RIGHT(b[j], column, k);
    }
    [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
      Left a;
      uint row = (m * BLOCK_M + i) * MATRIX_M;
      LOAD_LEFT(a, row, k);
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
