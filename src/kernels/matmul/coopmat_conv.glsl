// Convolution of stride 1 on cooperative matrices of fp16. A workgroup's results are a rectangle of
// pixels. It brings the input under them into shared memory once, TILE_K channels at a time, and each
// tap reads its matrices from there at another offset:
//
//      PATCH_X
//    +---------+--+
//    |+--------++ |   The patch is the rectangle with the window's halo. A matrix is MATRIX_M
//    || a tap's | |   neighbours along x, by MATRIX_K channels.
//    || pixels  | |
//    ++---------+ |
//    +------------+
@variants storage, parameters

@constant TILE_X, TAPS_Y, TAPS_X, DILATION_Y, DILATION_X
@param channel_count, size_y, size_x
// The image, y and x at which the tile with this first row starts.
@read corner_of(row)
// Pixels count from the start of the padding.
@read load_a(batch, image, y, x, octet)
@read load_b(batch, column, tap, octet)

#define TAPS (TAPS_Y * TAPS_X)
#define PATCH_X (TILE_X + (TAPS_X - 1) * DILATION_X)
#define PIXELS ((TILE_M / TILE_X + (TAPS_Y - 1) * DILATION_Y) * PATCH_X)
#define OCTETS (TILE_K / 8)
// An odd pitch puts neighbouring pixels, or filters, in different banks.
#define A_PITCH (OCTETS | 1)
#define B_PITCH (TAPS * OCTETS | 1)
#define B_START (PIXELS * A_PITCH)
#define OPERAND_UNITS (B_START + TILE_N * B_PITCH)
#define K_END channel_count
// The addresses take long to compute, and so wait until the matrix cores have work.
#define REFILLS_LATE
@include coopmat_tiling.glsl

uvec4 next_a[DEPTH][LOADS_OF(PIXELS * OCTETS)], next_b[DEPTH][LOADS_OF(TILE_N * TAPS * OCTETS)];

void fetch(int slot, int first_k) {
  ivec3 corner = corner_of(tile.y).xyz;
  FOR_OWN_UNITS(PIXELS, OCTETS,
                next_a[slot][i] = load_a(tile.x, corner.x, corner.y + int(line / PATCH_X), corner.z + int(line % PATCH_X),
                                   (first_k >> 3) + int(unit)))
  FOR_OWN_UNITS(TILE_N, TAPS * OCTETS,
                next_b[slot][i] = load_b(tile.x, min(tile.z + int(line), size_n - 1), int(unit / OCTETS),
                                   (first_k >> 3) + int(unit % OCTETS)))
}

void share(int slot) {
  FOR_OWN_UNITS(PIXELS, OCTETS, tiles[line * A_PITCH + unit] = next_a[slot][i])
  FOR_OWN_UNITS(TILE_N, TAPS * OCTETS, tiles[B_START + line * B_PITCH + unit] = next_b[slot][i])
}

// A subgroup's matrices lie below one another, or side by side where the tile is one row.
const uint BLOCK_STEP = TILE_X == TILE_M ? MATRIX_M : PATCH_X;

void accumulate_tap(uint y, uint x, uint octet) {
  MatrixB b[BLOCK_N];
  [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) {
    uint column = (n * BLOCK_N + j) * MATRIX_N;
    coopMatLoad(b[j], tiles, B_START + column * B_PITCH + (y * TAPS_X + x) * OCTETS + octet, B_PITCH, BY_COLUMNS);
  }
  [[unroll]] for (uint i = 0; i < BLOCK_M; ++i) {
    MatrixA a;
    uint pixel = m * BLOCK_M * BLOCK_STEP + (i * BLOCK_STEP + y * DILATION_Y * PATCH_X + x * DILATION_X);
    coopMatLoad(a, tiles, pixel * A_PITCH + octet, A_PITCH, BY_ROWS);
    [[unroll]] for (uint j = 0; j < BLOCK_N; ++j) running[i][j] = coopMatMulAdd(a, b[j], running[i][j]);
  }
}

void accumulate(int slot, int first_k) {
  UNROLL_STEPS for (uint tap = 0; tap < TAPS_Y; ++tap) accumulate_tap(tap, 0, 0);
  refill(slot, first_k);
  UNROLL_STEPS for (uint at = TAPS_Y; at < TAPS * TILE_K / MATRIX_K; ++at) {
    accumulate_tap(at % TAPS_Y, at % TAPS / TAPS_Y, at / TAPS * (MATRIX_K / 8));
  }
}

int row_of(uint line) {
  ivec3 corner = corner_of(tile.y).xyz;
  int y = corner.y + int(line / TILE_X), x = corner.z + int(line % TILE_X);
  return y < size_y && x < size_x ? (corner.x * size_y + y) * size_x + x : size_m;
}
