// GEMM and convolution in fp32 arithmetic, which every device has.
@variants dtype, storage, packing, parameters

@include fp32_operands.glsl

void accumulate(int first_k) {
  UNROLL_STEPS for (int step = 0; step < TILE_K / 4 / K_SLICES; ++step) {
    int k_unit = step * K_SLICES + slice;
    vec4 rows[THREAD_M];
    [[unroll]] for (int i = 0; i < THREAD_M; ++i) rows[i] = uintBitsToFloat(own_unit(A, i, k_unit));
    [[unroll]] for (int j = 0; j < THREAD_N; ++j) {
      vec4 b = uintBitsToFloat(own_unit(B, j, k_unit));
      [[unroll]] for (int i = 0; i < THREAD_M; ++i) {
        vec4 a = rows[i];
        float sum = sums[i][j / 4][j % 4];
        sums[i][j / 4][j % 4] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
      }
    }
  }
}
