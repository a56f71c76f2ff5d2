// Operands for tiled_gemm.glsl that are fp32 in shared memory. A unit is a quad of one line.
#define UNIT_K 4
@include float_operands.glsl

vec4 quad_of(int side, uvec4 chunk, int which) {
  return HALVES(side) ? decode_float16(which == 0 ? chunk.xy : chunk.zw) : decode_float32(chunk);
}

void share_block(int side, Block block, int line, int k) {
  [[unroll]] for (int which = 0; which < 2; ++which) {
    if (which == 1 && !HALVES(side)) continue;
    if (!TRANSPOSED(side)) {
      put_unit(side, line, k + 4 * which, floatBitsToUint(quad_of(side, block.loads[0], which)));
      continue;
    }
#if A_TRANSPOSED || B_TRANSPOSED
    mat4 square;
    [[unroll]] for (int i = 0; i < 4; ++i) square[i] = quad_of(side, block.loads[i], which);
    square = transpose(square);
    [[unroll]] for (int i = 0; i < 4; ++i) put_unit(side, line + 4 * which + i, k, floatBitsToUint(square[i]));
#endif
  }
}
