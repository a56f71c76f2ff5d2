// A product with one row, which runs at the speed that the other operand can be read. A team of
// threads takes four columns, and each thread 16 bytes of a column at a time: a chunk.
@variants dtype, storage, packing, parameters

// A chunk holds floats of 32 or 16 BITS, or integers of 8 or 4 that share a scale. A thread has
// STEPS chunks of each column under way at once. With PRODUCTS of 2, a gate is computed alongside.
@constant TEAM, BITS, STEPS, PRODUCTS
@read right(batch, column, chunk)
@read right_scale(batch, column, chunk)
@read gate(batch, column, chunk)
@read gate_scale(batch, column, chunk)
@read finish_gate(batch, row, column_quad; vec4 sum)
@include product.glsl
#if NORM_QUADS > 0
#define WIDEST_FOLD GROUP_SIZE
#endif
@include team.glsl

const int QUADS = 32 / BITS;
int chunk_count() { return (depth_count + 4 * QUADS - 1) / (4 * QUADS); }

@include await.glsl
@include vector_row.glsl

uvec4 as_words(vec4 floats) { return floatBitsToUint(floats); }
uvec4 as_words(ivec4 words) { return uvec4(words); }
uvec4 as_words(uvec4 halves) { return halves; }

#if BITS < 16
// op_field without a conversion: the bits stay where they are, in the mantissa of a float whose
// exponent makes the lowest of them count 1. A zero that the compiler does not know keeps the
// subtraction from being merged into a later product, which NVIDIA does with constants in spite of
// `precise`.
vec4 fields_of(int word, ivec4 at) {
  ivec4 place = at & 15;
  ivec4 zero = (150 - place) << 23 | ivec4(1) << (place + BITS - 1) | depth_count >> 31;
  ivec4 bits = ivec4(word) >> (at - place) & ivec4((1 << BITS) - 1) << place;
  precise vec4 value = intBitsToFloat(bits ^ zero) - intBitsToFloat(zero);
  return value;
}
#endif

vec4 quad_of(uvec4 words, int quad) {
#if BITS == 32
  return decode_float32(words);
#elif BITS == 16
  return decode_float16(quad == 0 ? words.xy : words.zw);
#else
  int first = 4 * quad * BITS;
  return fields_of(int(words[first / 32]), first % 32 + BITS * ivec4(0, 1, 2, 3));
#endif
}

uvec4 chunks[STEPS][PRODUCTS][4];
vec4 scales[STEPS][PRODUCTS];
vec4 row[STEPS][QUADS], sums[PRODUCTS];

// Returns a word of each load.
uint fetch(int batch, int column, int first) {
  uint loaded = 0;
  [[unroll]] for (int step = 0; step < STEPS; ++step) {
    int chunk = first + step * TEAM;
    [[unroll]] for (int j = 0; j < 4; ++j) {
      chunks[step][0][j] = as_words(right(batch, column + j, chunk));
      scales[step][0][j] = right_scale(batch, column + j, chunk).x;
#if PRODUCTS == 2
      chunks[step][1][j] = as_words(gate(batch, column + j, chunk));
      scales[step][1][j] = gate_scale(batch, column + j, chunk).x;
#endif
      [[unroll]] for (int p = 0; p < PRODUCTS; ++p) {
        loaded |= chunks[step][p][j].x | floatBitsToUint(scales[step][p][j]);
      }
    }
  }
  return loaded;
}

void accumulate(ivec3 tile, int first, uint loaded) {
  [[unroll]] for (int i = 0; i < STEPS * QUADS; ++i) {
    row[i / QUADS][i % QUADS] = row_quad(tile, first + i / QUADS * TEAM, i % QUADS);
    if (NORM_QUADS == 0) loaded |= floatBitsToUint(row[i / QUADS][i % QUADS].x);
  }
  [[unroll]] for (int step = 0; step < STEPS; ++step) {
    vec4 unscaled[PRODUCTS];
    [[unroll]] for (int p = 0; p < PRODUCTS; ++p) unscaled[p] = vec4(zero_after(loaded, depth_count));
    [[unroll]] for (int quad = 0; quad < QUADS; ++quad) {
      vec4 x = row[step][quad];
      [[unroll]] for (int i = 0; i < 4 * PRODUCTS; ++i) {
        vec4 w = quad_of(chunks[step][i / 4][i % 4], quad);
        float sum = unscaled[i / 4][i % 4];
        unscaled[i / 4][i % 4] = fma(x.w, w.w, fma(x.z, w.z, fma(x.y, w.y, fma(x.x, w.x, sum))));
      }
    }
    [[unroll]] for (int p = 0; p < PRODUCTS; ++p) sums[p] += unscaled[p] * scales[step][p];
  }
}

void multiply(ivec3 tile) {
  int member = thread_index() % TEAM, own_column = tile.z + thread_index() / TEAM * 4;
  int column = min(own_column, column_count - 4);
  // The first weights are on their way while the row is prepared.
  uint loaded = fetch(tile.x, column, member);
  prepare_row(tile, loaded);
  [[unroll]] for (int p = 0; p < PRODUCTS; ++p) sums[p] = vec4(0.0);
  [[dont_unroll]] for (int first = 0;;) {
    accumulate(tile, first + member, loaded);
    first += STEPS * TEAM;
    if (first >= chunk_count()) break;
    loaded = fetch(tile.x, column, first + member);
  }
  [[unroll]] for (int p = 0; p < PRODUCTS; ++p) sums[p] = team_fold(sums[p], false);
  if (member != 0) return;
  vec4 gated = finish_gate(tile.x, tile.y, column / 4, sums[PRODUCTS - 1]);
  store_inside(tile.x, tile.y, own_column / 4, finish(tile.x, tile.y, column / 4, sums[0], gated));
}

void main() {
  if (group_index() < tile_count) multiply(tile_of(group_index()).xyz);
}
