// The tiling that fp32_gemm, fp16_gemm and int8_gemm share. Tiles of A and B pass through shared
// memory, and each thread sums THREAD_M by THREAD_N results in registers, in squares of 4 by 4 that
// are spread over the tile, so that neighbouring threads read neighbouring lines:
//
//                 TILE_N
//            +--+--+--+--+--+--+
//            |a |b |c |a |b |c |    Six threads, a to f, with 8 by 8 results each.
//     TILE_M |d |e |f |d |e |f |    A cell is 4 by 4.
//            |a |b |c |a |b |c |
//            |d |e |f |d |e |f |
//            +--+--+--+--+--+--+
//
// With K_SLICES, so many sets of threads take different parts of each tile's K (split-K within the
// workgroup), which keeps the device busy when the result is small.
//
// A *line* is a row of A or a column of B. Shared memory holds *units* of 16 bytes, each UNIT_K
// elements of a line. A thread brings in an operand by *blocks*: a few loads that make whole units.
// The including file defines those sizes, and the functions that are only declared here.

// With PREFETCH, each tile is on its way into registers while the one before is multiplied. A second
// buffer in shared memory would save a barrier, but measured no faster.
@constant TILE_M, TILE_N, TILE_K, THREAD_M, THREAD_N, K_SLICES, PREFETCH
@include epilogue.glsl
@include steps.glsl
@include sum_overflow.glsl

#ifndef EMPTY_SUM
#define EMPTY_SUM vec4(0.0)
#endif
#define A 0
#define B 1
#define OF(side, a, b) ((side) == A ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define BLOCKS_ALONG(side) (TILE_K / BLOCK_K(side))
#define BLOCKS_ACROSS(side) (OF(side, TILE_M, TILE_N) / BLOCK_LINES(side))
#define BLOCKS(side) (BLOCKS_ALONG(side) * BLOCKS_ACROSS(side))
#define OWN_BLOCKS(side) ((BLOCKS(side) + GROUP_SIZE - 1) / GROUP_SIZE)

const int THREADS_M = TILE_M / THREAD_M, THREADS_N = TILE_N / THREAD_N;
// Lines are sorted by their place in a quad, into four planes. An odd pitch puts neighbouring quads
// in different banks, and a plane's spare unit does that for the lines of one quad.
const int PITCH = TILE_K / UNIT_K | 1;
const int A_PLANE = TILE_M / 4 * PITCH + 1, B_PLANE = TILE_N / 4 * PITCH + 1;
const int RESULT_QUADS = TILE_M * TILE_N / 4;

shared uvec4 tiles[LARGER(4 * (A_PLANE + B_PLANE), K_SLICES > 1 ? K_SLICES * RESULT_QUADS : 0)];

ivec3 tile;
int own_m, own_n, slice;
Block next[2][LARGER(OWN_BLOCKS(A), OWN_BLOCKS(B))];
vec4 sums[THREAD_M][THREAD_N / 4];

// `line` and `k` are the block's corner: in the matrix for the first, and in the tile for the second.
Block load_block(int side, int line, int k);
void share_block(int side, Block block, int line, int k);
// Adds this thread's part of the current tile's products to `sums`.
void accumulate(int first_k);

// The line of the matrix that is read for `line`, which may lie past its edge.
int inside(int side, int line) { return min(line, OF(side, size_m, size_n) - 1); }

int unit_at(int side, int quad, int plane, int k_unit) {
  return OF(side, plane * A_PLANE, 4 * A_PLANE + plane * B_PLANE) + quad * PITCH + k_unit;
}

void put_unit(int side, int line, int k, uvec4 unit) {
  tiles[unit_at(side, line >> 2, line & 3, int(uint(k) / UNIT_K))] = unit;
}

// Which quad of the tile's lines is this thread's number `i`.
int own_quad(int side, int i) { return OF(side, i * THREADS_M + own_m, i * THREADS_N + own_n); }

// A unit of this thread's line number `i`.
uvec4 own_unit(int side, int i, int k_unit) { return tiles[unit_at(side, own_quad(side, i / 4), i % 4, k_unit)]; }

// Neighbouring threads take blocks that are neighbours in memory.
ivec2 block_corner(int side, uint block) {
  uint along = uint(BLOCKS_ALONG(side)), across = uint(BLOCKS_ACROSS(side));
  uvec2 place = TRANSPOSED(side) ? uvec2(block % across, block / across) : uvec2(block / along, block % along);
  return ivec2(place) * ivec2(BLOCK_LINES(side), BLOCK_K(side));
}

#define FOR_OWN_BLOCKS(side, action)                                        \
  [[unroll]] for (int i = 0; i < OWN_BLOCKS(side); ++i) {                   \
    uint block = uint(thread_index() + i * GROUP_SIZE);                     \
    ivec2 corner = block_corner(side, block);                               \
    if (BLOCKS(side) % GROUP_SIZE == 0 || block < BLOCKS(side)) action;     \
  }

void fetch(int first_k) {
  FOR_OWN_BLOCKS(A, next[A][i] = load_block(A, tile.y + corner.x, first_k + corner.y))
  FOR_OWN_BLOCKS(B, next[B][i] = load_block(B, tile.z + corner.x, first_k + corner.y))
}

void share() {
  FOR_OWN_BLOCKS(A, share_block(A, next[A][i], corner.x, corner.y))
  FOR_OWN_BLOCKS(B, share_block(B, next[B][i], corner.x, corner.y))
}

#if K_SLICES > 1
// The slices meet in shared memory, and all threads share out the epilogue.
void finish() {
  barrier();
  [[unroll]] for (int i = 0; i < THREAD_M; ++i) {
    int line = slice * TILE_M + 4 * own_quad(A, i / 4) + i % 4;
    [[unroll]] for (int j = 0; j < THREAD_N / 4; ++j) tiles[line * (TILE_N / 4) + own_quad(B, j)] = floatBitsToUint(sums[i][j]);
  }
  barrier();
  [[dont_unroll]] for (uint at = thread_index(); at < RESULT_QUADS; at += GROUP_SIZE) {
    vec4 total = vec4(0.0);
    UNROLL_ON_GPU for (int other = 0; other < K_SLICES; ++other) total += uintBitsToFloat(tiles[other * RESULT_QUADS + at]);
    int row = tile.y + int(at / (TILE_N / 4)), quad = (tile.z >> 2) + int(at % (TILE_N / 4));
    store_inside(tile.x, row, quad, epilogue_near(tile.x, row, quad, total));
    check_sums(tile.x, row, quad, suspects_in(total, 0));
  }
}
#else
// One square at a time, so that the epilogue's code is there only four times. Registers cannot be
// indexed, so the later squares move up in turn.
void finish() {
  const int ACROSS = THREAD_N / 4, SQUARES = THREAD_M / 4 * ACROSS;
  [[dont_unroll]] for (int square = 0; square < SQUARES; ++square) {
    int row = tile.y + 4 * own_quad(A, square / ACROSS), quad = (tile.z >> 2) + own_quad(B, square % ACROSS);
    Result values[4];
    [[unroll]] for (int i = 0; i < 4; ++i) values[i] = epilogue_near(tile.x, row + i, quad, sums[i][0]);
    [[unroll]] for (int i = 0; i < 4; ++i) store_inside(tile.x, row + i, quad, values[i]);
    uint suspects = 0;
    [[unroll]] for (int i = 0; i < 4; ++i) suspects |= suspects_in(sums[i][0], i);
    check_sums(tile.x, row, quad, suspects);
    [[unroll]] for (int to = 0, from = 1; from < SQUARES; ++to, ++from) {
      [[unroll]] for (int i = 0; i < 4; ++i) {
        sums[to / ACROSS * 4 + i][to % ACROSS] = sums[from / ACROSS * 4 + i][from % ACROSS];
      }
    }
  }
}
#endif

void multiply() {
  // Every two neighbours share their columns, and every other one its rows. Shared memory serves
  // such pairs with one read.
  uint thread = uint(thread_index());
  own_n = int(thread / 2 % THREADS_N);
  own_m = int((thread / 2 / THREADS_N * 2 + thread % 2) % THREADS_M);
  slice = K_SLICES > 1 ? int(thread / (THREADS_M * THREADS_N)) : 0;
  [[unroll]] for (int i = 0; i < THREAD_M; ++i) {
    [[unroll]] for (int j = 0; j < THREAD_N / 4; ++j) sums[i][j] = EMPTY_SUM;
  }
  if (PREFETCH == 1) fetch(0);
  [[dont_unroll]] for (int first_k = 0; first_k < size_k; first_k += TILE_K) {
    if (PREFETCH == 0) fetch(first_k);
    barrier();
    share();
    barrier();
    if (PREFETCH == 1 && first_k + TILE_K < size_k) fetch(first_k + TILE_K);
    accumulate(first_k);
  }
  finish();
}

void main() {
  if (group_index() < tile_count) {
    tile = tile_of(group_index()).xyz;
    multiply();
    final_checks();
  }
}
