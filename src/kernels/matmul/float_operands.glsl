// How tiled_gemm.glsl loads operands of floats. Each load is 16 bytes: eight HALVES, or else a quad.
// It runs along K, or along M or N if the operand is TRANSPOSED, and so contiguous that way.
@constant A_HALVES, B_HALVES, A_TRANSPOSED, B_TRANSPOSED
// `line` counts along K if the operand is transposed.
@read load_a(batch, line, chunk)
@read load_b(batch, line, chunk)

#define HALVES(side) (OF(side, A_HALVES, B_HALVES) == 1)
#define TRANSPOSED(side) (OF(side, A_TRANSPOSED, B_TRANSPOSED) == 1)
#define LOAD_WIDTH(side) (HALVES(side) ? 8 : 4)
#define BLOCK_LINES(side) (TRANSPOSED(side) ? LOAD_WIDTH(side) : 1)
#define BLOCK_K(side) (TRANSPOSED(side) ? UNIT_K : LOAD_WIDTH(side))

struct Block {
  uvec4 loads[A_TRANSPOSED + B_TRANSPOSED > 0 ? UNIT_K : 1];
};

@include tiled_gemm.glsl

uvec4 load_chunk(int side, int line, int chunk) {
  return side == A ? as_words(load_a(tile.x, line, chunk)) : as_words(load_b(tile.x, line, chunk));
}

Block load_block(int side, int line, int k) {
  Block block;
  int shift = HALVES(side) ? 3 : 2;
  [[unroll]] for (int i = 0; i < block.loads.length(); ++i) {
    if (TRANSPOSED(side)) {
      block.loads[i] = load_chunk(side, k + i, line >> shift);
    } else {
      block.loads[i] = i == 0 ? load_chunk(side, inside(side, line), k >> shift) : uvec4(0);
    }
  }
  return block;
}
