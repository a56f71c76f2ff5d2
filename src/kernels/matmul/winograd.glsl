// The three transforms of Winograd's F(2x2, 3x3). Each thread turns a square of FROM by FROM quads
// into one of TO by TO: first its columns, then its rows.
@variants storage, parameters

// 4 to 4 for the image, 3 to 4 for the filters, and 4 to 2 for the products.
@constant FROM, TO
@param square_count
@read load(square, y, x)
@write store(square, y, x; vec4 value)

vec4[4] transform(vec4 v[4]) {
#if FROM == 3
  return vec4[](v[0], 0.5 * (v[0] + v[2] + v[1]), 0.5 * (v[0] + v[2] - v[1]), v[2]);
#elif TO == 4
  return vec4[](v[0] - v[2], v[1] + v[2], v[2] - v[1], v[1] - v[3]);
#else
  return vec4[](v[0] + v[1] + v[2], v[1] - v[2] - v[3], vec4(0.0), vec4(0.0));
#endif
}

void main() {
  int square = group_index() * GROUP_SIZE + thread_index();
  if (uint(square) >= square_count) return;
  vec4 columns[4][4], line[4];
  [[unroll]] for (int x = 0; x < FROM; ++x) {
    [[unroll]] for (int y = 0; y < 4; ++y) line[y] = y < FROM ? load(square, y, x) : vec4(0.0);
    columns[x] = transform(line);
  }
  [[unroll]] for (int y = 0; y < TO; ++y) {
    [[unroll]] for (int x = 0; x < 4; ++x) line[x] = x < FROM ? columns[x][y] : vec4(0.0);
    line = transform(line);
    [[unroll]] for (int x = 0; x < TO; ++x) store(square, y, x, line[x]);
  }
}
