// The tiling that the GEMMs on cooperative matrices share. Tiles of A and B pass through shared memory
// while the next ones are on their way into registers. With K_SLICES, so many sets of subgroups take
// different parts of each tile's K (split-K within the workgroup), which keeps the device busy when
// the result is small.
//
// The including file defines OPERAND_UNITS, the shared memory that it takes in units of 16 bytes;
// K_END, where the steps of TILE_K end; the functions that are only declared here; and REFILLS_LATE,
// if its `accumulate` calls `refill`.

// SUBGROUPS_M by SUBGROUPS_N subgroups each take BLOCK_M by BLOCK_N matrices of the result.
@constant SUBGROUPS_M, SUBGROUPS_N, K_SLICES, BLOCK_M, BLOCK_N, TILE_K
// The operands of so many steps are on their way at once, each in a slot of registers.
@constant DEPTH
// With REFILLS_ALWAYS, the last steps fetch their own operands again. That wastes loads, but without a
// branch the compiler can spread the others among the products.
@constant REFILLS_ALWAYS
@include epilogue.glsl
@include steps.glsl
@include sum_overflow.glsl
@include coopmat.glsl

const uint TILE_M = SUBGROUPS_M * BLOCK_M * MATRIX_M;
const uint TILE_N = SUBGROUPS_N * BLOCK_N * MATRIX_N;
// The result leaves in strips: one row of matrices from each subgroup.
const uint STRIP_ROWS = SUBGROUPS_M * MATRIX_M;
const uint STRIP_PITCH = TILE_N / 4 + 1;
const uint STRIPS = K_SLICES * STRIP_ROWS * STRIP_PITCH;
// So many of its lines are finished side by side.
@constant LINE_STEP
const uint AT_ONCE = STRIP_ROWS % (4 * LINE_STEP) == 0 ? 4 : STRIP_ROWS % (2 * LINE_STEP) == 0 ? 2 : 1;

shared uvec4 tiles[OPERAND_UNITS > STRIPS ? OPERAND_UNITS : STRIPS];

ivec3 tile;
uint thread, m, n, slice;
Accumulator sums[BLOCK_M][BLOCK_N];

// Load the operands of a step into registers, move them to shared memory, and add their products to
// `running`.
void fetch(int slot, int first_k);
void share(int slot);
void accumulate(int slot, int first_k);
// The row of the result for this one of the tile.
int row_of(uint line);

void refill(int slot, int first_k) {
  int later = first_k + DEPTH * TILE_K;
#if REFILLS_ALWAYS
  fetch(slot, later < K_END ? later : first_k);
#else
  if (later < K_END) fetch(slot, later);
#endif
}

#define FOR_OWN_MATRICES [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) [[unroll]] for (uint j = 0; j < BLOCK_N; ++j)
// Matrix cores round once for each product of two matrices, and some are twice as fast into fp16.
// With FP16_SUMS, the products of SHORT_STEPS steps are summed in fp16, and then added into fp32.
@constant SHORT_STEPS
#if FP16_SUMS
HalfAccumulator running[BLOCK_M][BLOCK_N];
#else
#define running sums
#endif

// Runs `action` for each unit `i` of an operand's tile that this thread moves.
#define LOADS_OF(units) (((units) + GROUP_SIZE - 1) / GROUP_SIZE)
#define FOR_OWN_UNITS(LINES, UNITS, action)                                            \
  [[unroll]] for (uint i = 0; i < LOADS_OF((LINES) * (UNITS)); ++i) {                  \
    const bool even = GROUP_SIZE % (UNITS) == 0;                                       \
    uint at = even ? thread : thread + i * GROUP_SIZE;                                 \
    uint line = at / (UNITS) + (even ? i * (GROUP_SIZE / (UNITS)) : 0);                \
    uint unit = at % (UNITS);                                                          \
    if ((i + 1) * GROUP_SIZE <= (LINES) * (UNITS) || line < (LINES)) action;           \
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
  uint own_line = thread / (TILE_N / 4), end = LINE_STEP * TILE_N == 4 * GROUP_SIZE || own_line < LINE_STEP ? STRIP_ROWS : 0;
  [[dont_unroll]] for (uint first = own_line; first < end; first += AT_ONCE * LINE_STEP) {
    Result values[AT_ONCE];
    int rows[AT_ONCE];
    uint suspects[AT_ONCE];
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
      uint line = first + i * LINE_STEP;
      vec4 sum = uintBitsToFloat(tiles[line * STRIP_PITCH + quad]);
      [[unroll]] for (uint other = 1; other < K_SLICES; ++other) {
        sum += uintBitsToFloat(tiles[(other * STRIP_ROWS + line) * STRIP_PITCH + quad]);
      }
      rows[i] = row_of((line / MATRIX_M * BLOCK_M + strip) * MATRIX_M + line % MATRIX_M);
      values[i] = epilogue_near(tile.x, rows[i], column_quad, sum);
      suspects[i] = suspects_in(sum, 0);
    }
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) store_inside(tile.x, rows[i], column_quad, values[i]);
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) check_sums(tile.x, rows[i], column_quad, suspects[i]);
  }
}

void take_step(const int slot, int first_k) {
  barrier();
  share(slot);
  barrier();
#ifndef REFILLS_LATE
  refill(slot, first_k);
#endif
  accumulate(slot, first_k);
#if FP16_SUMS
  if (uint(first_k + TILE_K) % (SHORT_STEPS * TILE_K) != 0 && first_k + TILE_K < K_END) return;
  FOR_OWN_MATRICES {
    sums[i][j] = sums[i][j] + Accumulator(running[i][j]);
    running[i][j] = HalfAccumulator(0.0);
  }
#endif
}

// The slots are written out, as NVIDIA's compiler moves them to memory if a loop goes over them.
void multiply() {
  fetch(0, 0);
  if (DEPTH == 2) fetch(DEPTH - 1, TILE_K);
  FOR_OWN_MATRICES sums[i][j] = Accumulator(0.0);
#if FP16_SUMS
  FOR_OWN_MATRICES running[i][j] = HalfAccumulator(0.0);
#endif
  [[dont_unroll]] for (int first_k = 0; first_k < K_END; first_k += DEPTH * TILE_K) {
    take_step(0, first_k);
#if DEPTH == 2
    if (first_k + TILE_K >= K_END) break;
    take_step(1, first_k + TILE_K);
#endif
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
    final_checks();
  }
}
