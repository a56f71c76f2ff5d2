// A map whose input is contiguous along x and whose output is along y. A square tile passes
// through shared memory, so that both sides move whole cache lines.
@variants dtype, storage, packing, parameters

// A unit is the four elements of a tile's line that one thread moves. They are a quad where lines
// are aligned. Otherwise they are spread over the line, so that each of four accesses coalesces.
@constant TILE, X_ALIGNED, Y_ALIGNED
@param x_extent, y_extent, y_tiles, tile_count
@read load(x_unit, y)
@write store(x, y_unit; ivec4 bits)

const int UNITS = TILE / 4;
const int STEPS = TILE * UNITS / GROUP_SIZE;
const int LINE_STEP = GROUP_SIZE / UNITS;

// The spare column spreads a tile's column over all banks.
shared int tile[TILE][TILE + 1];

ivec4 places_of(int unit, int aligned) {
  return aligned == 1 ? 4 * unit + ivec4(0, 1, 2, 3) : unit + UNITS * ivec4(0, 1, 2, 3);
}

void move_tile(int x_first, int y_first) {
  int unit = thread_index() % UNITS, first_line = thread_index() / UNITS;
  ivec4 bits[STEPS];
  [[unroll]] for (int i = 0; i < STEPS; ++i) {
    bits[i] = load(x_first / 4 + unit, min(y_first + first_line + i * LINE_STEP, y_extent - 1));
  }
  ivec4 xs = places_of(unit, X_ALIGNED), ys = places_of(unit, Y_ALIGNED);
  [[unroll]] for (int i = 0; i < STEPS; ++i) {
    [[unroll]] for (int j = 0; j < 4; ++j) tile[first_line + i * LINE_STEP][xs[j]] = bits[i][j];
  }
  barrier();
  UNROLL_ON_GPU for (int i = 0; i < STEPS; ++i) {
    int x = first_line + i * LINE_STEP;
    if (x_first + x >= x_extent) break;
    store(x_first + x, y_first / 4 + unit,
          ivec4(tile[ys.x][x], tile[ys.y][x], tile[ys.z][x], tile[ys.w][x]));
  }
}

void main() {
  int group = group_index();
  if (group < tile_count) move_tile(group / y_tiles * TILE, group % y_tiles * TILE);
}
