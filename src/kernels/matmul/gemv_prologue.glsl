// The GEMV's one row of A. Each workgroup may prepare it in shared memory, which takes less time than
// a dispatch does: as the result of a norm or a map, and in int8 for integer dot products.

// A thread prepares KEPT quads at a time of the ROW_QUADS; under a NORM, that is all of its share.
// With ROUNDED, the norm's result would have been stored in fp16.
@constant ROW_QUADS, KEPT, NORM, CENTRED, ROUNDED
@read load_a(batch, row, k_quad)
@read norm_epilogue(quad; vec4 normalised)
@read epsilon()

#if ROW_QUADS == 0
void prepare_row(ivec3 tile, uint loaded) {}
vec4 row_quad(ivec3 tile, int chunk, int quad) { return load_a(tile.x, tile.y, chunk * QUADS + quad); }
#else
const int ROW_CHUNKS = ROW_QUADS / QUADS;
// A thread quantises whole octets.
const int RUN = INTEGER_DOT + 1;
vec4 kept[KEPT];
int first_quad;

#define FOR_OWN_QUADS                                                                      \
  [[unroll]] for (int i = 0, quad = first_quad + RUN * thread_index(); i < KEPT;           \
                  quad += ++i % RUN == 0 ? RUN * (GROUP_SIZE - 1) + 1 : 1)

#if NORM
float mean_of(vec4 x) { return reduce_threads(vec4(dot(x, vec4(1.0))), false, 1, GROUP_SIZE).x / (4 * ROW_QUADS); }

void normalise(uint loaded) {
  vec4 total = vec4(0.0), squares = vec4(0.0);
  FOR_OWN_QUADS total += kept[i];
  // This starts the loads of the norm's own weights.
  FOR_OWN_QUADS loaded |= floatBitsToUint(norm_epilogue(min(quad, ROW_QUADS - 1), kept[i]).x);
  total.x += squares.x = zero_after(loaded, size_k);
  float centre = 0.0;
#if CENTRED
  centre = mean_of(total);
#endif
  FOR_OWN_QUADS {
    kept[i] = quad < ROW_QUADS ? kept[i] - centre : vec4(0.0);
    squares += kept[i] * kept[i];
  }
  vec4 scale = op_rsqrt(mean_of(squares) + epsilon());
  FOR_OWN_QUADS kept[i] = norm_epilogue(min(quad, ROW_QUADS - 1), kept[i] * scale);
#if ROUNDED && !INTEGER_DOT
  // The zero keeps the driver from folding the two conversions into none.
  FOR_OWN_QUADS kept[i] = decode_float16(encode_float16(kept[i]) | uint(size_k >> 31));
#endif
}
#endif

// Neighbouring threads read neighbouring chunks. Past the row's end, the weights are zeros.
#if INTEGER_DOT
const int OCTETS = QUADS / 2;
shared uvec2 row_bytes[OCTETS][ROW_CHUNKS + 4];
shared float row_scales[ROW_QUADS / 8];

uvec2 row_octet(int chunk, int octet) { return row_bytes[octet][min(chunk, ROW_CHUNKS - 1)]; }
float row_scale(int chunk) { return row_scales[min(chunk, ROW_CHUNKS - 1) * OCTETS >> 2]; }

// Four neighbouring threads have one group of 32.
void share_row(uint loaded) {
  FOR_OWN_QUADS if (NORM == 0) loaded |= floatBitsToUint(kept[i].x);
  int zero = NORM == 0 ? floatBitsToInt(zero_after(loaded, size_k)) : 0;
  FOR_OWN_QUADS {
    if (i % 2 == 1) continue;
    vec4 low = kept[i], high = kept[i | 1];
    int largest = max(largest_magnitude(low), largest_magnitude(high)) | zero;
    largest = max(largest, subgroupShuffleXor(largest, 1));
    largest = max(largest, subgroupShuffleXor(largest, 2));
    uint octet = uint(quad) / 2;
    if (quad >= ROW_QUADS) continue;
    row_bytes[octet % OCTETS][octet / OCTETS] = quantize_octet(low, high, largest);
    if (octet % 4 == 0) row_scales[octet / 4] = activation_scale(largest);
  }
}
#else
shared vec4 row_quads[QUADS][ROW_CHUNKS | 1];

vec4 row_quad(ivec3 tile, int chunk, int quad) { return row_quads[quad][min(chunk, ROW_CHUNKS - 1)]; }

void share_row(uint loaded) {
  float zero = NORM == 0 ? zero_after(loaded, size_k) : 0.0;
  FOR_OWN_QUADS if (quad < ROW_QUADS) row_quads[quad % QUADS][quad / QUADS] = NORM == 0 ? kept[i] + zero : kept[i];
}
#endif

void prepare_row(ivec3 tile, uint loaded) {
  for (first_quad = 0; first_quad < ROW_QUADS; first_quad += KEPT * GROUP_SIZE) {
    FOR_OWN_QUADS kept[i] = load_a(tile.x, tile.y, quad);
#if NORM
    normalise(loaded);
#endif
    share_row(loaded);
  }
  barrier();
}
#endif
