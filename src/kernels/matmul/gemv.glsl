// GEMV, which runs at the speed that B can be read. A team of threads takes four columns, and each
// thread 16 bytes of a column at a time: a chunk.
//
//              K ->
//   column 0 | thread 0 | thread 1 | ... | thread TEAM-1 | thread 0 | ...
//   column 1 | thread 0 | thread 1 | ...
//      ...      a chunk
@variants dtype, storage, packing, parameters

// A chunk holds floats of 32 or 16 BITS, or integers of 8 or 4 that share a scale. A thread has
// STEPS chunks of each column under way at once. With two GEMVS, a gate is computed alongside.
// With INTEGER_DOT the row is rounded to int8, and otherwise weights are unpacked into floats.
@constant TEAM, BITS, STEPS, GEMVS
@read load_b(batch, column, chunk)
@read load_b_scale(batch, column, chunk)
@read load_gate(batch, column, chunk)
@read load_gate_scale(batch, column, chunk)
@read gate_epilogue(batch, row, column_quad; vec4 sum)
@read epilogue_loads(batch, row, column_quad)
@include epilogue.glsl
#if NORM
#define WIDEST_REDUCTION GROUP_SIZE
#endif
@include team.glsl

const int QUADS = 32 / BITS;
int chunk_count() { return (size_k + 4 * QUADS - 1) / (4 * QUADS); }

@include await.glsl
#if BITS < 16
@include quantized.glsl
#endif
@include gemv_prologue.glsl

vec4 quad_of(uvec4 words, int quad) {
#if BITS == 32
  return decode_float32(words);
#elif BITS == 16
  return decode_float16(quad == 0 ? words.xy : words.zw);
#else
  int first = 4 * quad * BITS;
  return unpack_floats(int(words[first / 32]), first % 32 + BITS * ivec4(0, 1, 2, 3), size_k >> 31);
#endif
}

uvec4 chunks[STEPS][GEMVS][4];
vec4 scales[STEPS][GEMVS];
vec4 sums[GEMVS];

// Returns the OR of the loads: a false dependency, so that all are issued before the arithmetic starts.
uint fetch(int batch, int column, int first) {
  uint loaded = 0;
  [[unroll]] for (int step = 0; step < STEPS; ++step) {
    int chunk = first + step * TEAM;
    [[unroll]] for (int j = 0; j < 4; ++j) {
      chunks[step][0][j] = as_words(load_b(batch, column + j, chunk));
      scales[step][0][j] = load_b_scale(batch, column + j, chunk).x;
#if GEMVS == 2
      chunks[step][1][j] = as_words(load_gate(batch, column + j, chunk));
      scales[step][1][j] = load_gate_scale(batch, column + j, chunk).x;
#endif
      [[unroll]] for (int p = 0; p < GEMVS; ++p) {
        loaded |= chunks[step][p][j].x | floatBitsToUint(scales[step][p][j]);
      }
    }
  }
  return loaded;
}

#if INTEGER_DOT
void accumulate(ivec3 tile, int first, uint loaded) {
  int zero = floatBitsToInt(zero_after(loaded, size_k));
  [[unroll]] for (int step = 0; step < STEPS; ++step) {
    ivec4 exact[GEMVS];
    [[unroll]] for (int p = 0; p < GEMVS; ++p) exact[p] = ivec4(zero);
    [[unroll]] for (int octet = 0; octet < OCTETS; ++octet) {
      uvec2 x = row_octet(first + step * TEAM, octet);
      [[unroll]] for (int i = 0; i < 4 * GEMVS; ++i) {
        exact[i / 4][i % 4] = add_dot(exact[i / 4][i % 4], x, unpack_bytes(chunks[step][i / 4][i % 4], octet));
      }
    }
    float scale = row_scale(first + step * TEAM);
    [[unroll]] for (int p = 0; p < GEMVS; ++p) sums[p] += vec4(exact[p]) * (scales[step][p] * scale);
  }
}
#else
void accumulate(ivec3 tile, int first, uint loaded) {
  vec4 row[STEPS][QUADS];
  [[unroll]] for (int i = 0; i < STEPS * QUADS; ++i) {
    row[i / QUADS][i % QUADS] = row_quad(tile, first + i / QUADS * TEAM, i % QUADS);
    if (ROW_QUADS == 0) loaded |= floatBitsToUint(row[i / QUADS][i % QUADS].x);
  }
  [[unroll]] for (int step = 0; step < STEPS; ++step) {
    vec4 unscaled[GEMVS];
    [[unroll]] for (int p = 0; p < GEMVS; ++p) unscaled[p] = vec4(zero_after(loaded, size_k));
    [[unroll]] for (int quad = 0; quad < QUADS; ++quad) {
      vec4 x = row[step][quad];
      [[unroll]] for (int i = 0; i < 4 * GEMVS; ++i) {
        vec4 w = quad_of(chunks[step][i / 4][i % 4], quad);
        float sum = unscaled[i / 4][i % 4];
        unscaled[i / 4][i % 4] = fma(x.w, w.w, fma(x.z, w.z, fma(x.y, w.y, fma(x.x, w.x, sum))));
      }
    }
    [[unroll]] for (int p = 0; p < GEMVS; ++p) sums[p] += unscaled[p] * scales[step][p];
  }
}
#endif

void multiply(ivec3 tile) {
  int member = thread_index() % TEAM, own_column = tile.z + thread_index() / TEAM * 4;
  int column = min(own_column, size_n - 4);
  // The first weights are on their way while the row is prepared, and so is a bias or a residual.
  uint loaded = fetch(tile.x, column, member) | floatBitsToUint(epilogue_loads(tile.x, tile.y, column / 4).x);
  prepare_row(tile, loaded);
  [[unroll]] for (int p = 0; p < GEMVS; ++p) sums[p] = vec4(0.0);
  [[dont_unroll]] for (int first = 0;;) {
    accumulate(tile, first + member, loaded);
    first += STEPS * TEAM;
    if (first >= chunk_count()) break;
    loaded = fetch(tile.x, column, first + member);
  }
  [[unroll]] for (int p = 0; p < GEMVS; ++p) sums[p] = team_reduce(sums[p], false);
  if (member != 0) return;
  vec4 gated = gate_epilogue(tile.x, tile.y, column / 4, sums[GEMVS - 1]);
  store_inside(tile.x, tile.y, own_column / 4, epilogue(tile.x, tile.y, column / 4, sums[0], gated));
}

void main() {
  if (group_index() < tile_count) multiply(tile_of(group_index()).xyz);
}
