// A map whose input is contiguous along x and whose output is along y. A square tile passes
// through shared memory, so that both sides move whole cache lines.
@variants dtype, storage, packing, parameters

@constant TILE
@param x_extent, y_extent, y_tiles, tile_count
@read load(x_quad, y)
@write store(x, y_quad; ivec4 bits)

const int TILE_QUADS = TILE / 4;
const int STEPS = TILE * TILE_QUADS / GROUP_SIZE;

// The spare column spreads a tile's column over all banks.
shared int tile[TILE][TILE + 1];

void move_tile(int x_first, int y_first) {
  int quad = thread_index() % TILE_QUADS;
  int first_line = thread_index() / TILE_QUADS;
  const int line_step = GROUP_SIZE / TILE_QUADS;

  ivec4 bits[STEPS];
  [[unroll]] for (int i = 0; i < STEPS; ++i) {
    bits[i] = load(min(x_first / 4 + quad, (x_extent - 1) / 4),
                   min(y_first + first_line + i * line_step, y_extent - 1));
  }
  [[unroll]] for (int i = 0; i < STEPS; ++i) {
    [[unroll]] for (int j = 0; j < 4; ++j) tile[first_line + i * line_step][4 * quad + j] = bits[i][j];
  }
  barrier();
  UNROLL_ON_GPU for (int i = 0; i < STEPS; ++i) {
    int x = first_line + i * line_step, y = 4 * quad;
    if (x_first + x < x_extent && y_first + y < y_extent) {
      store(x_first + x, y_first / 4 + quad,
            ivec4(tile[y][x], tile[y + 1][x], tile[y + 2][x], tile[y + 3][x]));
    }
  }
}

void main() {
  int group = group_index();
  if (group < tile_count) move_tile(group / y_tiles * TILE, group % y_tiles * TILE);
}
