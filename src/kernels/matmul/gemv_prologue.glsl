// The GEMV's one row of A. It may be the result of a norm, which each workgroup then computes for
// itself: that takes less time than a dispatch does.

// NORM_QUADS is the row's length if it is normalised here, and otherwise 0. With ROUNDED, the
// norm's result would have been stored in fp16.
@constant NORM_QUADS, CENTRED, ROUNDED
@read load_a(batch, row, k_quad)
@read norm_epilogue(quad; vec4 normalised)
@read epsilon()

#if NORM_QUADS == 0
void prepare_row(ivec3 tile, uint loaded) {}
vec4 row_quad(ivec3 tile, int chunk, int quad) { return load_a(tile.x, tile.y, chunk * QUADS + quad); }
#else
const int ROW_CHUNKS = NORM_QUADS / QUADS, KEPT = (NORM_QUADS + GROUP_SIZE - 1) / GROUP_SIZE;
// Neighbouring threads read neighbouring quads.
shared vec4 normalised_row[QUADS][ROW_CHUNKS | 1];

float mean_of(vec4 x) { return reduce_threads(vec4(dot(x, vec4(1.0))), false, 1, GROUP_SIZE).x / (4 * NORM_QUADS); }

#define FOR_OWN_QUADS [[unroll]] for (int i = 0, quad = thread_index(); i < KEPT; ++i, quad += GROUP_SIZE)

void prepare_row(ivec3 tile, uint loaded) {
  vec4 kept[KEPT], total = vec4(0.0), squares = vec4(0.0);
  FOR_OWN_QUADS total += kept[i] = load_a(tile.x, tile.y, quad);
  // This starts the loads of the norm's own weights.
  FOR_OWN_QUADS loaded |= floatBitsToUint(norm_epilogue(min(quad, NORM_QUADS - 1), kept[i]).x);
  total.x += squares.x = zero_after(loaded, size_k);
  float centre = 0.0;
#if CENTRED
  centre = mean_of(total);
#endif
  FOR_OWN_QUADS {
    kept[i] = quad < NORM_QUADS ? kept[i] - centre : vec4(0.0);
    squares += kept[i] * kept[i];
  }
  vec4 scale = op_rsqrt(mean_of(squares) + epsilon());
  FOR_OWN_QUADS kept[i] = norm_epilogue(min(quad, NORM_QUADS - 1), kept[i] * scale);
#if ROUNDED
  // The zero keeps the driver from folding the two conversions into none.
  FOR_OWN_QUADS kept[i] = decode_float16(encode_float16(kept[i]) | uint(size_k >> 31));
#endif
  FOR_OWN_QUADS if (quad < NORM_QUADS) normalised_row[quad % QUADS][quad / QUADS] = kept[i];
  barrier();
}

// Past the end the weights are zeros.
vec4 row_quad(ivec3 tile, int chunk, int quad) { return normalised_row[quad][min(chunk, ROW_CHUNKS - 1)]; }
#endif
