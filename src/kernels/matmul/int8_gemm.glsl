// GEMM by integer dot products, of int8 or int4 weights and activations that quantize_activations.glsl has made
// int8. A unit is 16 bytes of one line. Each group of 32 along K is summed exactly, and then scaled.
@variants storage, parameters

@include int8_operands.glsl

#define UNIT_K 16
#define TRANSPOSED(side) false
#define BLOCK_LINES(side) 1
#define BLOCK_K(side) 32
#define Block Group
@include tiled_gemm.glsl

shared float scales[TILE_K / 32 * (TILE_M + TILE_N)];

int scale_at(int side, int line, int group) {
  return group * (TILE_M + TILE_N) + OF(side, 0, TILE_M) + line;
}

Block load_block(int side, int line, int k) { return load_group(side == B, tile.x, inside(side, line), k >> 5); }

void share_block(int side, Block block, int line, int k) {
  [[unroll]] for (int i = 0; i < 2; ++i) put_unit(side, line, k + 16 * i, bytes_of(side == B, block, i));
  scales[scale_at(side, line, k >> 5)] = block.scale;
}

float own_scale(int side, int i, int group) {
  return scales[scale_at(side, 4 * own_quad(side, i / 4) + i % 4, group)];
}

void accumulate(int first_k) {
  [[dont_unroll]] for (int step = 0; step < TILE_K / 32 / K_SLICES; ++step) {
    int group = step * K_SLICES + slice;
    uvec4 columns[THREAD_N][2];
    float column_scales[THREAD_N];
    [[unroll]] for (int j = 0; j < THREAD_N; ++j) {
      [[unroll]] for (int u = 0; u < 2; ++u) columns[j][u] = own_unit(B, j, 2 * group + u);
      column_scales[j] = own_scale(B, j, group);
    }
    [[unroll]] for (int i = 0; i < THREAD_M; ++i) {
      uvec4 low = own_unit(A, i, 2 * group), high = own_unit(A, i, 2 * group + 1);
      float scale = own_scale(A, i, group);
      [[unroll]] for (int j = 0; j < THREAD_N; ++j) {
        int sum = add_dot(add_dot(0, low.xy, columns[j][0].xy), low.zw, columns[j][0].zw);
        sum = add_dot(add_dot(sum, high.xy, columns[j][1].xy), high.zw, columns[j][1].zw);
        sums[i][j / 4][j % 4] = fma(float(sum), scale * column_scales[j], sums[i][j / 4][j % 4]);
      }
    }
  }
}
