// Flash attention without matrix cores. A team of threads takes ROWS queries through the keys, a
// block at a time. Each thread computes their scores for its own keys of the block, and then their
// results for its own chunks of the values:
//
//                  a block of keys                       a value
//   ROWS queries | t0 | t1 | ... | t0 | t1 | ...       | t0 | t1 | ... |
//                 quad                                  chunk
//
// Keys and values pass through shared memory in *stages* of one size, so that it holds any head size:
// a few chunks of all the block's keys, or all the chunks of a few values.
@variants dtype, storage, packing, parameters

// A chunk is four words: floats, or with FP16_SUMS pairs of halves. With PREFETCH, each stage is on its
// way into registers while the one before is used.
@constant TEAM, ROWS, OWN_KEYS, KEY_CHUNKS, VALUE_CHUNKS, STAGE_CHUNKS, STAGE_VALUES
@constant FP16_SUMS, SHORT_SUM, PREFETCH
@write report_overflow()

// Where a subgroup has room, two teams take its lanes in turn. Shared memory then serves two lanes
// with each read, be it of a query or of a key.
#if SUBGROUP_SIZE >= 2 * TEAM
#define SPREAD 2
#else
#define SPREAD 1
#endif
#define WIDEST_REDUCTION (SPREAD * TEAM)
@include query_tiles.glsl

// An Operand is what one instruction works on, and a Total the same in fp32. A *run* is a short sum of
// products that ends in a total.
#if FP16_SUMS
#define Operand f16vec2
#define Total vec2
const int LONGEST_RUN = SHORT_SUM;
Operand operand_of(uint bits) { return unpackFloat2x16(bits); }
uint as_weight(float weight) { return packFloat2x16(f16vec2(weight)); }
// A run that overflows stays infinite; only an operand can make it NaN.
Operand largest_run = Operand(0.0);
Operand watched(Operand run) {
  largest_run = max(largest_run, abs(run));
  return run;
}
Operand start_run(float total) { return Operand(0.0); }
Operand start_run(vec2 total) { return Operand(0.0); }
float end_run(float total, Operand run) { return total + dot(vec2(watched(run)), vec2(1.0)); }
vec2 end_run(vec2 total, Operand run) { return total + vec2(watched(run)); }
#define QUAD_OF(totals, quad) vec4(totals[2 * (quad)], totals[2 * (quad) + 1])
#else
#define Operand float
#define Total float
const int LONGEST_RUN = 16;
Operand operand_of(uint bits) { return uintBitsToFloat(bits); }
uint as_weight(float weight) { return floatBitsToUint(weight); }
Operand start_run(float total) { return total; }
float end_run(float total, Operand run) { return run; }
#define QUAD_OF(totals, quad) vec4(totals[4 * (quad)], totals[4 * (quad) + 1], totals[4 * (quad) + 2], totals[4 * (quad) + 3])
#endif

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define FOR(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

const int TEAMS = GROUP_SIZE / TEAM, CHUNK_QUADS = FP16_SUMS + 1;
const int TILE_KEYS = TEAM * OWN_KEYS, OWN_CHUNKS = (VALUE_CHUNKS + TEAM - 1) / TEAM;
const int KEY_UNITS = TILE_KEYS * STAGE_CHUNKS, VALUE_UNITS = STAGE_VALUES * VALUE_CHUNKS;
const int KEY_LOADS = (KEY_UNITS + GROUP_SIZE - 1) / GROUP_SIZE;
const int VALUE_LOADS = (VALUE_UNITS + GROUP_SIZE - 1) / GROUP_SIZE;
const int RUN_VALUES = STAGE_VALUES < LONGEST_RUN ? STAGE_VALUES : LONGEST_RUN;
// Odd pitches put neighbouring lines in different banks.
const int KEY_PITCH = STAGE_CHUNKS | 1;

shared uvec4 queries[TILE_QUERIES][KEY_CHUNKS | 1];
// A word for each weight; in fp16, it is in both halves.
shared uvec4 weights[TILE_QUERIES][TILE_KEYS / 4 | 1];
shared uvec4 stage[LARGER(TILE_KEYS * KEY_PITCH, VALUE_UNITS)];

int head, member, team;
uvec4 next[LARGER(KEY_LOADS, VALUE_LOADS)];
vec4 scores[ROWS][OWN_KEYS / 4];
Total results[ROWS][4 * OWN_CHUNKS];
float highest[ROWS], total[ROWS];

// Which of the tile's queries is the team's number `i`.
int own_row(int i) { return i * TEAMS + team; }
float over_team(float x, bool take_max) { return reduce_threads(vec4(x), take_max, SPREAD, SPREAD * TEAM).x; }

#define FOR_OWN_UNITS(LOADS, UNITS, PER_LINE, action)               \
  FOR(i, LOADS) {                                                   \
    uint unit = uint(i * GROUP_SIZE + thread_index());              \
    int line = int(unit / PER_LINE), chunk = int(unit % PER_LINE);  \
    if (UNITS % GROUP_SIZE == 0 || unit < UNITS) action;            \
  }

void fetch_keys(int first_key, int first_chunk) {
  FOR_OWN_UNITS(KEY_LOADS, KEY_UNITS, STAGE_CHUNKS, next[i] = as_words(key(head, first_key + line, first_chunk + chunk)))
}

void fetch_values(int first_key) {
  FOR_OWN_UNITS(VALUE_LOADS, VALUE_UNITS, VALUE_CHUNKS, next[i] = as_words(value(head, first_key + line, chunk)))
}

// Keys are sorted by their place in a quad, so that neighbouring threads read neighbouring lines.
int key_at(int quad, int place) { return (place * (TILE_KEYS / 4) + quad) * KEY_PITCH; }

void share_keys() {
  barrier();
  FOR_OWN_UNITS(KEY_LOADS, KEY_UNITS, STAGE_CHUNKS, stage[key_at(line >> 2, line & 3) + chunk] = next[i])
  barrier();
}

void share_values() {
  barrier();
  FOR_OWN_UNITS(VALUE_LOADS, VALUE_UNITS, VALUE_CHUNKS, stage[unit] = next[i])
  barrier();
}

void add_to_scores(int first_chunk) {
  Operand sums[ROWS][OWN_KEYS];
  FOR(i, ROWS) FOR(j, OWN_KEYS) sums[i][j] = start_run(scores[i][j / 4][j % 4]);
  UNROLL_STEPS for (int chunk = 0; chunk < STAGE_CHUNKS; ++chunk) {
    uvec4 rows[ROWS];
    FOR(i, ROWS) rows[i] = queries[own_row(i)][first_chunk + chunk];
    FOR(j, OWN_KEYS) {
      uvec4 words = stage[key_at(j / 4 * TEAM + member, j % 4) + chunk];
      FOR(w, 4) FOR(i, ROWS) sums[i][j] = fma(operand_of(rows[i][w]), operand_of(words[w]), sums[i][j]);
    }
  }
  FOR(i, ROWS) FOR(j, OWN_KEYS) scores[i][j / 4][j % 4] = end_run(scores[i][j / 4][j % 4], sums[i][j]);
}

// The online softmax: turns a row's scores into weights, and shrinks its earlier sums to match.
void weigh(int i, int first_query, int first_key) {
  int row = min(first_query + own_row(i), query_count - 1);
  float raised = highest[i];
  FOR(j, OWN_KEYS / 4) {
    scores[i][j] = score(head, row, (first_key >> 2) + j * TEAM + member, scores[i][j]);
  }
  if (SCORES_PADDING == 1 && first_key + TILE_KEYS > key_count) {
    FOR(j, OWN_KEYS / 4) scores[i][j] = without_padding(scores[i][j], first_key + 4 * (j * TEAM + member) + ivec4(0, 1, 2, 3));
  }
  FOR(j, OWN_KEYS / 4) raised = max(raised, highest_of(scores[i][j]));
  raised = over_team(raised, true);
  float centre = centre_of(raised), shrink = exp(highest[i] - centre);
  highest[i] = raised;
  total[i] *= shrink;
  FOR(w, 4 * OWN_CHUNKS) results[i][w] *= shrink;
  FOR(j, OWN_KEYS / 4) {
    vec4 p = weights_of(scores[i][j], centre);
    total[i] += (p.x + p.y) + (p.z + p.w);
    weights[own_row(i)][j * TEAM + member] = uvec4(as_weight(p.x), as_weight(p.y), as_weight(p.z), as_weight(p.w));
  }
}

// The stage starts at `first_value` of the block, and the run at `run` of the stage.
void add_to_results(int first_value, int run) {
  Operand sums[ROWS][4 * OWN_CHUNKS];
  FOR(i, ROWS) FOR(w, 4 * OWN_CHUNKS) sums[i][w] = start_run(results[i][w]);
  UNROLL_STEPS for (int quad = 0; quad < RUN_VALUES / 4; ++quad) {
    uvec4 rows[ROWS];
    FOR(i, ROWS) rows[i] = weights[own_row(i)][((first_value + run) >> 2) + quad];
    FOR(j, 4) FOR(c, OWN_CHUNKS) {
      uvec4 words = stage[(run + 4 * quad + j) * VALUE_CHUNKS + min(c * TEAM + member, VALUE_CHUNKS - 1)];
      FOR(i, ROWS) FOR(w, 4) sums[i][4 * c + w] = fma(operand_of(rows[i][j]), operand_of(words[w]), sums[i][4 * c + w]);
    }
  }
  FOR(i, ROWS) FOR(w, 4 * OWN_CHUNKS) results[i][w] = end_run(results[i][w], sums[i][w]);
}

void take_block(int first_query, int first_key, bool is_last) {
  FOR(i, ROWS) FOR(j, OWN_KEYS / 4) scores[i][j] = vec4(0.0);
  [[dont_unroll]] for (int chunk = 0; chunk < KEY_CHUNKS; chunk += STAGE_CHUNKS) {
    if (PREFETCH == 0) fetch_keys(first_key, chunk);
    share_keys();
    if (PREFETCH == 1) {
      if (chunk + STAGE_CHUNKS < KEY_CHUNKS) fetch_keys(first_key, chunk + STAGE_CHUNKS);
      else fetch_values(first_key);
    }
    add_to_scores(chunk);
  }
  FOR(i, ROWS) weigh(i, first_query, first_key);
  [[dont_unroll]] for (int first = 0; first < TILE_KEYS; first += STAGE_VALUES) {
    if (PREFETCH == 0) fetch_values(first_key + first);
    share_values();
    if (PREFETCH == 1) {
      if (first + STAGE_VALUES < TILE_KEYS) fetch_values(first_key + first + STAGE_VALUES);
      else if (!is_last) fetch_keys(first_key + TILE_KEYS, 0);
    }
    [[dont_unroll]] for (int run = 0; run < STAGE_VALUES; run += RUN_VALUES) add_to_results(first, run);
  }
}

void store_row(int i, int first_query) {
  int row = first_query + own_row(i);
  float sum = over_team(total[i], false);
  FOR(q, OWN_CHUNKS * CHUNK_QUADS) {
    int quad = (q / CHUNK_QUADS * TEAM + member) * CHUNK_QUADS + q % CHUNK_QUADS;
    if (row < query_count && quad < VALUE_QUADS) store(head, row, quad, key_count > 0 ? QUAD_OF(results[i], q) / sum : vec4(0.0));
  }
}

void attend(int batch, int first_query) {
  uint thread = uint(thread_index());
  head = batch;
  member = int(thread / SPREAD % TEAM);
  team = int(thread / (SPREAD * TEAM) * SPREAD + thread % SPREAD);
  ivec2 seen = keys_seen(batch, first_query, TILE_KEYS);
  if (PREFETCH == 1 && seen.x < seen.y) fetch_keys(seen.x, 0);
  for (uint at = thread; at < TILE_QUERIES * KEY_CHUNKS; at += GROUP_SIZE) {
    int row = int(at / KEY_CHUNKS), chunk = int(at % KEY_CHUNKS);
    queries[row][chunk] = as_words(query(head, min(first_query + row, query_count - 1), chunk));
  }
  FOR(i, ROWS) {
    highest[i] = -INFINITY;
    total[i] = 0.0;
    FOR(w, 4 * OWN_CHUNKS) results[i][w] = Total(0.0);
  }
  [[dont_unroll]] for (int first_key = seen.x; first_key < seen.y; first_key += TILE_KEYS) {
    take_block(first_query, first_key, first_key + TILE_KEYS >= seen.y);
  }
  FOR(i, ROWS) store_row(i, first_query);
#if FP16_SUMS
  if (any(is_infinite(vec4(largest_run.xyxy)))) report_overflow();
#endif
}
