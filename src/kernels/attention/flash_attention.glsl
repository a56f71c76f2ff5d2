// Flash attention on any device: scores live in registers, one block of keys at a time. A team of
// threads takes ROWS queries; each thread has four keys of a block, and a share of the result.
@variants dtype, storage, packing, parameters

@constant TEAM, ROWS, KEY_QUADS
@include query_tiles.glsl

const int TILE_KEYS = 4 * TEAM;
const int OWN_QUADS = (VALUE_QUADS + TEAM - 1) / TEAM;
const int PITCH = (KEY_QUADS > VALUE_QUADS ? KEY_QUADS : VALUE_QUADS) | 1;

shared vec4 queries[TILE_QUERIES][KEY_QUADS | 1];
// Keys, and then their values. Line `i * TEAM + member` is a member's key number i.
shared vec4 lines[TILE_KEYS][PITCH];
shared vec4 weights[TILE_QUERIES][TEAM];

void share_lines(int batch, int first_key, bool values) {
  int quads = values ? VALUE_QUADS : KEY_QUADS;
  barrier();
  for (int at = thread_index(); at < TILE_KEYS * quads; at += GROUP_SIZE) {
    int line = at / quads, quad = at % quads, row = first_key + line;
    vec4 loaded = vec4(0.0);
    if (row < key_count) loaded = values ? value(batch, row, quad) : key(batch, row, quad);
    lines[line % 4 * TEAM + line / 4][quad] = loaded;
  }
  barrier();
}

void attend(int batch, int first_query) {
  int member = thread_index() % TEAM, first_row = thread_index() / TEAM * ROWS;
  for (int at = thread_index(); at < TILE_QUERIES * KEY_QUADS; at += GROUP_SIZE) {
    int row = at / KEY_QUADS, quad = at % KEY_QUADS;
    queries[row][quad] = query(batch, min(first_query + row, query_count - 1), quad);
  }
  // One component for each of the ROWS queries.
  vec4 highest = vec4(-INFINITY), total = vec4(0.0);
  vec4 result[ROWS][OWN_QUADS];
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < OWN_QUADS; ++j) result[i][j] = vec4(0.0);
  }

  int end = keys_reached(batch, first_query);
  for (int first_key = 0; first_key < end; first_key += TILE_KEYS) {
    share_lines(batch, first_key, false);
    vec4 scores[ROWS];
    [[unroll]] for (int i = 0; i < ROWS; ++i) scores[i] = vec4(0.0);
    UNROLL_ON_GPU for (int quad = 0; quad < KEY_QUADS; ++quad) {
      mat4 keys = mat4(lines[member][quad], lines[TEAM + member][quad],
                       lines[2 * TEAM + member][quad], lines[3 * TEAM + member][quad]);
      [[unroll]] for (int i = 0; i < ROWS; ++i) scores[i] += queries[first_row + i][quad] * keys;
    }

    vec4 raised = highest;
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      int row = min(first_query + first_row + i, query_count - 1);
      scores[i] = score(batch, row, first_key / 4 + member, scores[i]);
      raised[i] = max(raised[i], highest_of(scores[i]));
    }
    raised = team_reduce(raised, true);
    vec4 centre = centre_of(raised), shrink = exp(highest - centre);
    highest = raised;
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      vec4 weight = op_exp(scores[i] - centre[i]);
      weights[first_row + i][member] = weight;
      total[i] = total[i] * shrink[i] + dot(weight, vec4(1.0));
      [[unroll]] for (int j = 0; j < OWN_QUADS; ++j) result[i][j] *= shrink[i];
    }

    share_lines(batch, first_key, true);
    UNROLL_ON_GPU for (int other = 0; other < TEAM; ++other) {
      [[unroll]] for (int j = 0; j < OWN_QUADS; ++j) {
        int quad = min(j * TEAM + member, VALUE_QUADS - 1);
        mat4 values = mat4(lines[other][quad], lines[TEAM + other][quad],
                           lines[2 * TEAM + other][quad], lines[3 * TEAM + other][quad]);
        [[unroll]] for (int i = 0; i < ROWS; ++i) result[i][j] += values * weights[first_row + i][other];
      }
    }
  }

  total = team_reduce(total, false);
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < OWN_QUADS; ++j) {
      int row = first_query + first_row + i, quad = j * TEAM + member;
      if (row < query_count && quad < VALUE_QUADS) {
        store(batch, row, quad, key_count > 0 ? result[i][j] / total[i] : vec4(0.0));
      }
    }
  }
}
