// A reduction over any function of an element of A and one of B, such as the distances between two
// sets of points. It is tiled as a GEMM is, and so reads each element once for a whole tile.
@variants storage, packing, parameters

// K, before it is rounded up to whole quads.
@param pair_count
@read identity()
@read include_pair(; vec4 total, vec4 a, vec4 b)
#define EMPTY_SUM identity()
@include fp32_operands.glsl

void accumulate(int first_k) {
  [[dont_unroll]] for (int step = 0; step < TILE_K / 4; ++step) {
    vec4 rows[THREAD_M];
    [[unroll]] for (int i = 0; i < THREAD_M; ++i) rows[i] = uintBitsToFloat(own_unit(A, i, step));
    [[unroll]] for (int quad = 0; quad < THREAD_N / 4; ++quad) {
      mat4 columns;
      [[unroll]] for (int j = 0; j < 4; ++j) columns[j] = uintBitsToFloat(own_unit(B, 4 * quad + j, step));
      columns = transpose(columns);
      [[unroll]] for (int k = 0; k < 4; ++k) {
        // The zeros that follow K would count.
        if (first_k + 4 * step + k >= pair_count) continue;
        [[unroll]] for (int i = 0; i < THREAD_M; ++i) sums[i][quad] = include_pair(sums[i][quad], vec4(rows[i][k]), columns[k]);
      }
    }
  }
}
