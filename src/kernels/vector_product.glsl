// A product with one row, which runs at the speed that the other operand can be read. A team of
// threads takes four columns.
@variants dtype, storage, packing, parameters

@constant TEAM
@read left(batch, row, depth_quad)
@read right(batch, column, depth_quad)
@include product.glsl
@include team.glsl

const int UNROLL = 2;

void multiply(ivec3 tile) {
  int own_column = tile.z + thread_index() / TEAM * 4;
  int column = min(own_column, column_count - 4);
  vec4 sums = vec4(0.0);
  for (int first = thread_index() % TEAM; 4 * first < depth_count; first += UNROLL * TEAM) {
    UNROLL_ON_GPU for (int i = 0; i < UNROLL; ++i) {
      int quad = first + i * TEAM;
      vec4 a = left(tile.x, tile.y, quad);
      [[unroll]] for (int j = 0; j < 4; ++j) sums[j] += dot(a, right(tile.x, column + j, quad));
    }
  }
  sums = team_fold(sums, false);
  if (thread_index() % TEAM != 0) return;
  store_inside(tile.x, tile.y, own_column / 4, finish(tile.x, tile.y, column / 4, sums));
}

void main() {
  if (group_index() < tile_count) multiply(tile_of(group_index()).xyz);
}
