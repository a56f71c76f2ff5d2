// Flash attention on cooperative matrices. A subgroup takes ROWS matrices of queries through the keys,
// four matrices of them at a time, and keeps its scores and results in registers.
//
// Which thread holds which element of a matrix is the device's secret. So a subgroup loads a matrix
// of numbered elements to find out, and keeps each query's highest score and total weight as whole
// matrices. Only a reduction along rows takes shared memory, and that is rare: the highest score is
// raised only when one exceeds it by SLACK.
//
// Blocks that need no mask have a loop of their own, as NVIDIA's compiler copies every matrix that a
// branch may change.
@variants storage, packing, parameters

#extension GL_KHR_shader_subgroup_vote : require

// KEY_SIZE and VALUE_SIZE are rounded up to whole matrices. Where a subgroup's registers cannot hold
// whole values, PARTS subgroups compute the same scores and share out the values. With OVERLAID,
// keys and values take turns in one part of shared memory. With SHARED_QUERIES, the queries stay there.
@constant ROWS, PARTS, KEY_SIZE, VALUE_SIZE, OVERLAID, SHARED_QUERIES
#define TEAM 1
@include coopmat.glsl
@include query_tiles.glsl
// Before the `open_limit` of a query, its scores need no mask. All are still to be multiplied by
// `score_scale`, which makes them powers of two.
@read open_limit(batch, query_quad)
@read open_score(batch, query, key; vec4 product)
@read score_scale()

#define FOR(i, count) [[unroll]] for (uint i = 0; i < (count); ++i)
#define FOR_ELEMENTS(e) [[unroll]] for (int e = 0; e < places.length(); ++e)
// A compiler may refuse to unroll a long loop, and all that it indexes then leaves the registers.
#define FOR_ROWS(action) { { const uint i = 0; action } if (ROWS == 2) { const uint i = ROWS - 1; action } }
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// As a power of two. Weights then stay far within fp16.
const float SLACK = 8.0;
const uint TILE_KEYS = 4 * MATRIX_N, KEY_STEPS = KEY_SIZE / MATRIX_K;
const uint VALUE_BLOCKS = (VALUE_SIZE / MATRIX_N + PARTS - 1) / PARTS;
const uint KEY_OCTETS = KEY_SIZE / 8, VALUE_OCTETS = VALUE_SIZE / 8;

// Shared memory, in units of 16 bytes. Odd pitches put neighbouring lines in different banks. Each
// subgroup has a scratch matrix of its own.
const uint KEY_PITCH = KEY_OCTETS | 1, VALUE_PITCH = VALUE_OCTETS | 1, SCRATCH_PITCH = MATRIX_N / 4 | 1;
const uint VALUES = OVERLAID == 1 ? 0 : TILE_KEYS * KEY_PITCH;
const uint QUERIES = LARGER(TILE_KEYS * KEY_PITCH, VALUES + TILE_KEYS * VALUE_PITCH);
const uint SCRATCHES = QUERIES + SHARED_QUERIES * TILE_QUERIES * KEY_PITCH;
shared uvec4 tiles[SCRATCHES + GROUP_SIZE / SUBGROUP_SIZE * MATRIX_M * SCRATCH_PITCH];

int head;
uint top, part, scratch;
uvec4 next[(TILE_KEYS * LARGER(KEY_OCTETS, VALUE_OCTETS) + GROUP_SIZE - 1) / GROUP_SIZE];
// Each element's row times MATRIX_N plus its column, and whether a MatrixA has its elements there too.
Accumulator places;
bool same_places;
MatrixA queries[ROWS][SHARED_QUERIES == 1 ? 1 : KEY_STEPS];
Accumulator scores[ROWS][4], highest[ROWS], totals[ROWS], results[ROWS][VALUE_BLOCKS];

// Runs `action` for each `line` and `unit` that falls to this one of THREADS.
#define FOR_OWN_UNITS(thread, THREADS, LINES, UNITS, action)                     \
  FOR(u, ((LINES) * (UNITS) + THREADS - 1) / THREADS) {                          \
    uint at = u * THREADS + uint(thread), line = at / (UNITS), unit = at % (UNITS); \
    if ((u + 1) * THREADS <= (LINES) * (UNITS) || line < (LINES)) action;        \
  }
#define FOR_TILE(LINES, UNITS, action) FOR_OWN_UNITS(thread_index(), GROUP_SIZE, LINES, UNITS, action)
#define FOR_SCRATCH(UNITS, action) FOR_OWN_UNITS(gl_SubgroupInvocationID, SUBGROUP_SIZE, MATRIX_M, UNITS, action)
#define SCRATCH(line, unit) tiles[scratch + (line) * SCRATCH_PITCH + (unit)]

// Orders a subgroup's accesses to its scratch. lavapipe takes any control barrier for one of the whole
// workgroup, and its lanes move in lockstep anyway.
@constant LOCKSTEP
void meet() {
#if LOCKSTEP
  memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#else
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#endif
}
#define LOAD_SCRATCH(matrix) meet(), coopMatLoad(matrix, tiles, scratch, SCRATCH_PITCH, BY_ROWS), meet()
#define STORE_SCRATCH(matrix) coopMatStore(matrix, tiles, scratch, SCRATCH_PITCH, BY_ROWS)

vec4 numbers_from(uint first) { return float(first) + vec4(0, 1, 2, 3); }

void find_places() {
  FOR_SCRATCH(MATRIX_N / 4, SCRATCH(line, unit) = floatBitsToUint(numbers_from(4 * at)))
  LOAD_SCRATCH(places);
  MatrixA others;
  FOR_SCRATCH(MATRIX_K / 8, SCRATCH(line, unit) = uvec4(encode_float16(numbers_from(8 * at)), encode_float16(numbers_from(8 * at + 4))))
  LOAD_SCRATCH(others);
  same_places = others.length() == places.length();
  if (!same_places) return;
  FOR_ELEMENTS(e) same_places = same_places && float(others[e]) == places[e];
  same_places = subgroupAll(same_places);
}

// Gives every element the maximum of its row.
Accumulator row_maxima(Accumulator x) {
  STORE_SCRATCH(x);
  meet();
  if (gl_SubgroupInvocationID < MATRIX_M) {
    vec4 quads = uintBitsToFloat(SCRATCH(gl_SubgroupInvocationID, 0));
    FOR(i, MATRIX_N / 4 - 1) quads = max(quads, uintBitsToFloat(SCRATCH(gl_SubgroupInvocationID, i + 1)));
    FOR(i, MATRIX_N / 4) SCRATCH(gl_SubgroupInvocationID, i) = uvec4(floatBitsToUint(highest_of(quads)));
  }
  LOAD_SCRATCH(x);
  return x;
}

uvec4 query_octet(int row, uint octet) { return query(head, min(row, query_count - 1), int(octet)); }

void load_queries(int first_query) {
#if SHARED_QUERIES
  FOR_TILE(TILE_QUERIES, KEY_OCTETS, tiles[QUERIES + line * KEY_PITCH + unit] = query_octet(first_query + int(line), unit))
#else
  // All the loads are under way before the first is waited for.
  uvec4 loaded[ROWS][KEY_STEPS][(MATRIX_M * MATRIX_K / 8 + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE];
  FOR(i, ROWS) FOR(k, KEY_STEPS) {
    FOR_SCRATCH(MATRIX_K / 8, loaded[i][k][u] = query_octet(first_query + int(top + i * MATRIX_M + line), k * MATRIX_K / 8 + unit))
  }
  FOR(i, ROWS) FOR(k, KEY_STEPS) {
    FOR_SCRATCH(MATRIX_K / 8, SCRATCH(line, unit) = loaded[i][k][u])
    LOAD_SCRATCH(queries[i][k]);
  }
#endif
}

void fetch_keys(int first_key) { FOR_TILE(TILE_KEYS, KEY_OCTETS, next[u] = key(head, first_key + int(line), int(unit))) }
void fetch_values(int first_key) { FOR_TILE(TILE_KEYS, VALUE_OCTETS, next[u] = value(head, first_key + int(line), int(unit))) }

#define SHARE(start, PITCH, OCTETS)                                       \
  if (OVERLAID == 1) barrier();                                           \
  FOR_TILE(TILE_KEYS, OCTETS, tiles[start + line * PITCH + unit] = next[u]) \
  barrier()

void multiply_keys() {
  FOR_ROWS(FOR(j, 4) scores[i][j] = Accumulator(0.0);)
#if SHARED_QUERIES
  UNROLL_STEPS for (uint k = 0; k < KEY_STEPS; ++k) {
    FOR(i, ROWS) coopMatLoad(queries[i][0], tiles, QUERIES + (top + i * MATRIX_M) * KEY_PITCH + k * MATRIX_K / 8, KEY_PITCH, BY_ROWS);
#else
  FOR(k, KEY_STEPS) {
#endif
    FOR(j, 4) {
      MatrixB keys;
      coopMatLoad(keys, tiles, j * MATRIX_N * KEY_PITCH + k * MATRIX_K / 8, KEY_PITCH, BY_COLUMNS);
      FOR(i, ROWS) scores[i][j] = coopMatMulAdd(queries[i][SHARED_QUERIES == 1 ? 0 : k], keys, scores[i][j]);
    }
  }
}

// An element of each of the four matrices: one query's scores, with keys that are MATRIX_N apart.
#define SCORES(i, e) vec4(scores[i][0][e], scores[i][1][e], scores[i][2][e], scores[i][3][e])

#define SET_SCORES(i, e, four) { vec4 values = four; FOR(j, 4) scores[i][j][e] = values[j]; }

// Turns products into scores.
void score_row(const uint i, const bool is_open, int first_query, int first_key) {
  FOR_ELEMENTS(e) {
    uint place = uint(places[e]);
    int row = min(first_query + int(top + i * MATRIX_M + place / MATRIX_N), query_count - 1);
    int key = first_key + int(place % MATRIX_N);
    SET_SCORES(i, e, is_open ? open_score(head, row, key, SCORES(i, e)) : score(head, row, key, SCORES(i, e)))
  }
}

// The online softmax. If the highest scores must be raised, the earlier sums shrink to match.
void raise_highest() {
  Accumulator raised[ROWS];
  float excess = 0.0;
  FOR_ROWS(
    raised[i] = highest[i];
    FOR_ELEMENTS(e) {
      raised[i][e] = highest_of(SCORES(i, e));
      excess = max(excess, raised[i][e] - highest[i][e]);
    })
  if (!subgroupAny(excess * score_scale().x > SLACK)) return;
  FOR_ROWS(
    Accumulator shrink = row_maxima(raised[i]);
    FOR_ELEMENTS(e) {
      float now = max(shrink[e], highest[i][e]);
      shrink[e] = exp2((highest[i][e] - now) * score_scale().x);
      highest[i][e] = now;
    }
    totals[i] = totals[i] * shrink;
    FOR(j, VALUE_BLOCKS) results[i][j] = results[i][j] * shrink;)
}

MatrixA weights_in(const uint i, const uint k, const bool in_place) {
  Accumulator wide = scores[i][k];
  FOR_ELEMENTS(e) {
    float power = (wide[e] - highest[i][e]) * score_scale().x;
    // Only a CPU's exp needs help to keep a NaN.
    wide[e] = SOFTWARE == 1 && is_nan(vec4(power)).x ? power : exp2(power);
  }
  MatrixA weights = MatrixA(0.0);
  if (in_place) {
    FOR_ELEMENTS(e) weights[e] = float16_t(wide[e]);
  } else {
    STORE_SCRATCH(HalfAccumulator(wide));
    LOAD_SCRATCH(weights);
  }
  return weights;
}

// Which matrix of a value is this subgroup's number `j`.
uint value_block(uint j) { return part * VALUE_BLOCKS + j; }

// The totals are of the rounded weights, so a result never leaves the range of the values.
void multiply_values(const uint k, const bool in_place) {
  MatrixA weights[ROWS];
  FOR_ROWS(weights[i] = weights_in(i, k, in_place); totals[i] = coopMatMulAdd(weights[i], MatrixB(1.0), totals[i]);)
  FOR(j, VALUE_BLOCKS) {
    uint block = PARTS * VALUE_BLOCKS * MATRIX_N == VALUE_SIZE ? value_block(j) : min(value_block(j), VALUE_SIZE / MATRIX_N - 1);
    MatrixB values;
    coopMatLoad(values, tiles, VALUES + k * MATRIX_K * VALUE_PITCH + block * MATRIX_N / 8, VALUE_PITCH, BY_ROWS);
    FOR_ROWS(results[i][j] = coopMatMulAdd(weights[i], values, results[i][j]);)
  }
}

// `next_key` may be this block again, after the last.
#define TAKE_BLOCK(is_open, in_place, first_query, first_key, next_key) { \
  SHARE(0, KEY_PITCH, KEY_OCTETS);                                        \
  fetch_values(first_key);                                                \
  multiply_keys();                                                        \
  FOR_ROWS(score_row(i, is_open, first_query, first_key);)                \
  raise_highest();                                                        \
  SHARE(VALUES, VALUE_PITCH, VALUE_OCTETS);                               \
  fetch_keys(next_key);                                                   \
  multiply_values(0, in_place);                                           \
  multiply_values(1, in_place);                                           \
  multiply_values(2, in_place);                                           \
  multiply_values(3, in_place);                                           \
}

// Where the blocks end that are whole, and open to every query of the tile.
int open_end(int batch, int first_query) {
  ivec4 end = ivec4(key_count);
  UNROLL_STEPS for (int i = 0; i < TILE_QUERIES / 4; ++i) end = min(end, open_limit(batch, min(first_query / 4 + i, (query_count - 1) / 4)));
  return min(min(end.x, end.y), min(end.z, end.w)) & -int(TILE_KEYS);
}

void store_inside(int row, uint quad, uvec4 result) {
  if (row < query_count && quad < VALUE_QUADS) store(head, row, int(quad), uintBitsToFloat(result));
}

void store_results(int first_query) {
  FOR_ROWS(
    FOR_ELEMENTS(e) totals[i][e] = 1.0 / (key_count > 0 ? totals[i][e] : 1.0);
    FOR(j, VALUE_BLOCKS) results[i][j] = results[i][j] * totals[i];)
  [[dont_unroll]] for (uint which = 0; which < ROWS * VALUE_BLOCKS; ++which) {
    // Registers cannot be indexed, and unrolling this loop would repeat the code that stores.
    FOR(i, ROWS) FOR(j, VALUE_BLOCKS) if (which == i * VALUE_BLOCKS + j) STORE_SCRATCH(results[i][j]);
    meet();
    int first_row = first_query + int(top + which / VALUE_BLOCKS * MATRIX_M);
    uint first_quad = value_block(which % VALUE_BLOCKS) * (MATRIX_N / 4);
    FOR_SCRATCH(MATRIX_N / 4, store_inside(first_row + int(line), first_quad + unit, SCRATCH(line, unit)))
    meet();
  }
}

void attend(int batch, int first_query) {
  head = batch;
  top = gl_SubgroupID / PARTS * ROWS * MATRIX_M;
  part = gl_SubgroupID % PARTS;
  scratch = SCRATCHES + gl_SubgroupID * MATRIX_M * SCRATCH_PITCH;
  ivec2 seen = keys_seen(batch, first_query, int(TILE_KEYS));
  if (seen.x < seen.y) fetch_keys(seen.x);
  load_queries(first_query);
  find_places();
  FOR(i, ROWS) {
    // The lowest finite float, so that a score of minus infinity has a weight of 0.
    highest[i] = Accumulator(uintBitsToFloat(0xff7fffffu));
    totals[i] = Accumulator(0.0);
    FOR(j, VALUE_BLOCKS) results[i][j] = Accumulator(0.0);
  }
  int first_key = seen.x, last_key = (seen.y - 1) & -int(TILE_KEYS);
  [[dont_unroll]] for (int end = same_places ? open_end(batch, first_query) : 0; first_key < end; first_key += int(TILE_KEYS)) {
    TAKE_BLOCK(true, true, first_query, first_key, min(first_key + int(TILE_KEYS), last_key))
  }
  [[dont_unroll]] for (; first_key < seen.y; first_key += int(TILE_KEYS)) {
    TAKE_BLOCK(false, same_places, first_query, first_key, min(first_key + int(TILE_KEYS), last_key))
  }
  store_results(first_query);
}
