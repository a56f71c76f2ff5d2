// Flash attention on cooperative matrices, for few keys and for masks that are tensors. Each block's
// scores pass through shared memory, where a team of threads takes each query and reads its mask in
// whole quads. Subgroups form a grid: down the queries, and across the keys and then the values.
@variants storage, packing, parameters

// KEY_SIZE and VALUE_SIZE are the sizes of a key and a value, rounded up to whole matrices.
@constant TEAM, TILE_KEYS, KEY_SIZE, VALUE_SIZE
@include coopmat.glsl
@include query_tiles.glsl

const uint ACROSS = GROUP_SIZE / SUBGROUP_SIZE / (TILE_QUERIES / MATRIX_M);
const uint KEY_BLOCKS = TILE_KEYS / MATRIX_N / ACROSS;
const uint VALUE_BLOCKS = (VALUE_SIZE / MATRIX_N + ACROSS - 1) / ACROSS;
const uint OWN_OCTETS = TILE_KEYS / 8 / TEAM;
const uint KEY_LOADS = (TILE_KEYS * KEY_SIZE / 8 + GROUP_SIZE - 1) / GROUP_SIZE;
const uint VALUE_LOADS = (TILE_KEYS * VALUE_SIZE / 8 + GROUP_SIZE - 1) / GROUP_SIZE;

// Shared memory, in units of 16 bytes. Weights take the place of the keys that they came from; the
// queries at the start and the result at the end take that of everything.
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
const uint KEY_PITCH = KEY_SIZE / 8 | 1, VALUE_PITCH = VALUE_SIZE / 8 | 1, WEIGHT_PITCH = TILE_KEYS / 8 | 1;
const uint SCORE_PITCH = TILE_KEYS / 4 | 1, SHRINK_PITCH = MATRIX_N / 4, RESULT_PITCH = VALUE_SIZE / 4 | 1;
const uint VALUES = LARGER(TILE_KEYS * KEY_PITCH, TILE_QUERIES * WEIGHT_PITCH);
const uint SCORES = VALUES + TILE_KEYS * VALUE_PITCH;
const uint SHRINKS = SCORES + TILE_QUERIES * SCORE_PITCH;
const uint END = SHRINKS + TILE_QUERIES * SHRINK_PITCH;
shared uvec4 tiles[LARGER(END, TILE_QUERIES * LARGER(KEY_PITCH, RESULT_PITCH))];

uint thread;
uvec4 next_keys[KEY_LOADS], next_values[VALUE_LOADS];

void fetch(int batch, int first_key) {
  [[unroll]] for (uint i = 0; i < KEY_LOADS; ++i) {
    uint at = min(i * GROUP_SIZE + thread, TILE_KEYS * KEY_SIZE / 8 - 1);
    next_keys[i] = key(batch, first_key + int(at / (KEY_SIZE / 8)), int(at % (KEY_SIZE / 8)));
  }
  [[unroll]] for (uint i = 0; i < VALUE_LOADS; ++i) {
    uint at = min(i * GROUP_SIZE + thread, TILE_KEYS * VALUE_SIZE / 8 - 1);
    next_values[i] = value(batch, first_key + int(at / (VALUE_SIZE / 8)), int(at % (VALUE_SIZE / 8)));
  }
}

void share() {
  [[unroll]] for (uint i = 0; i < KEY_LOADS; ++i) {
    uint at = i * GROUP_SIZE + thread, line = at / (KEY_SIZE / 8);
    if (line < TILE_KEYS) tiles[line * KEY_PITCH + at % (KEY_SIZE / 8)] = next_keys[i];
  }
  [[unroll]] for (uint i = 0; i < VALUE_LOADS; ++i) {
    uint at = i * GROUP_SIZE + thread, line = at / (VALUE_SIZE / 8);
    if (line < TILE_KEYS) tiles[VALUES + line * VALUE_PITCH + at % (VALUE_SIZE / 8)] = next_values[i];
  }
}

float highest = -INFINITY, total = 0.0;

// Turns this team's row of scores into weights, and leaves what earlier sums must shrink by.
void weigh(int batch, int row, int first_key) {
  uint line = thread / TEAM, member = thread % TEAM;
  vec4 scores[2 * OWN_OCTETS];
  float raised = highest;
  [[unroll]] for (uint i = 0; i < 2 * OWN_OCTETS; ++i) {
    uint quad = 2 * (i / 2 * TEAM + member) + i % 2;
    vec4 product = uintBitsToFloat(tiles[SCORES + line * SCORE_PITCH + quad]);
    scores[i] = score(batch, row, (first_key >> 2) + int(quad), product);
    raised = max(raised, highest_of(scores[i]));
  }
  raised = team_max(vec4(raised));
  float centre = centre_of(raised), shrink = exp(highest - centre);
  highest = raised;
  total *= shrink;
  [[unroll]] for (uint i = 0; i < OWN_OCTETS; ++i) {
    vec4 low = weights_of(scores[2 * i], centre), high = weights_of(scores[2 * i + 1], centre);
    total += dot(low + high, vec4(1.0));
    tiles[line * WEIGHT_PITCH + i * TEAM + member] = uvec4(encode_float16(low), encode_float16(high));
  }
  for (uint quad = member; quad < SHRINK_PITCH; quad += TEAM) {
    tiles[SHRINKS + line * SHRINK_PITCH + quad] = uvec4(floatBitsToUint(shrink));
  }
}

void attend(int batch, int first_query) {
  thread = thread_index();
  uint top = gl_SubgroupID / ACROSS * MATRIX_M, across = gl_SubgroupID % ACROSS;
  int row = first_query + int(thread / TEAM);

  // The first block does not wait to learn which keys are seen.
  fetch(batch, 0);
  ivec2 seen = keys_seen(batch, first_query, TILE_KEYS);
  int end = seen.y;
  if (seen.x > 0 && seen.x < end) fetch(batch, seen.x);
  UNROLL_ON_GPU for (uint i = 0; i < (KEY_SIZE / 8 + TEAM - 1) / TEAM; ++i) {
    uint octet = i * TEAM + thread % TEAM;
    if (octet >= KEY_SIZE / 8) continue;
    tiles[thread / TEAM * KEY_PITCH + octet] = query(batch, min(row, query_count - 1), int(octet));
  }
  barrier();
  MatrixA queries[KEY_SIZE / MATRIX_K];
  [[unroll]] for (uint k = 0; k < KEY_SIZE / MATRIX_K; ++k) {
    coopMatLoad(queries[k], tiles, top * KEY_PITCH + k * (MATRIX_K / 8), KEY_PITCH, BY_ROWS);
  }
  Accumulator result[VALUE_BLOCKS];
  [[unroll]] for (uint j = 0; j < VALUE_BLOCKS; ++j) result[j] = Accumulator(0.0);

  for (int first_key = seen.x; first_key < end; first_key += TILE_KEYS) {
    barrier();
    share();
    if (first_key + TILE_KEYS < end) fetch(batch, first_key + TILE_KEYS);
    barrier();
    UNROLL_ON_GPU for (uint j = 0; j < KEY_BLOCKS; ++j) {
      uint first = (j * ACROSS + across) * MATRIX_N;
      Accumulator products = Accumulator(0.0);
      [[unroll]] for (uint k = 0; k < KEY_SIZE / MATRIX_K; ++k) {
        MatrixB keys;
        coopMatLoad(keys, tiles, first * KEY_PITCH + k * (MATRIX_K / 8), KEY_PITCH, BY_COLUMNS);
        products = coopMatMulAdd(queries[k], keys, products);
      }
      coopMatStore(products, tiles, SCORES + top * SCORE_PITCH + first / 4, SCORE_PITCH, BY_ROWS);
    }
    barrier();
    weigh(batch, min(row, query_count - 1), first_key);
    barrier();

    Accumulator shrink;
    coopMatLoad(shrink, tiles, SHRINKS + top * SHRINK_PITCH, SHRINK_PITCH, BY_ROWS);
    [[unroll]] for (uint j = 0; j < VALUE_BLOCKS; ++j) result[j] = result[j] * shrink;
    UNROLL_ON_GPU for (uint k = 0; k < TILE_KEYS; k += MATRIX_K) {
      MatrixA weights;
      coopMatLoad(weights, tiles, top * WEIGHT_PITCH + k / 8, WEIGHT_PITCH, BY_ROWS);
      [[unroll]] for (uint j = 0; j < VALUE_BLOCKS; ++j) {
        uint first = min((j * ACROSS + across) * MATRIX_N, VALUE_SIZE - MATRIX_N);
        MatrixB values;
        coopMatLoad(values, tiles, VALUES + k * VALUE_PITCH + first / 8, VALUE_PITCH, BY_ROWS);
        result[j] = coopMatMulAdd(weights, values, result[j]);
      }
    }
  }

  barrier();
  [[unroll]] for (uint j = 0; j < VALUE_BLOCKS; ++j) {
    uint first = (j * ACROSS + across) * MATRIX_N;
    if (first < VALUE_SIZE) coopMatStore(result[j], tiles, top * RESULT_PITCH + first / 4, RESULT_PITCH, BY_ROWS);
  }
  barrier();
  float scale = 1.0 / team_reduce(vec4(total), false).x;
  if (key_count == 0) scale = 0.0;
  UNROLL_ON_GPU for (uint i = 0; i < (VALUE_QUADS + TEAM - 1) / TEAM; ++i) {
    uint quad = i * TEAM + thread % TEAM;
    if (row >= query_count || quad >= VALUE_QUADS) continue;
    store(batch, row, int(quad), uintBitsToFloat(tiles[thread / TEAM * RESULT_PITCH + quad]) * scale);
  }
}
