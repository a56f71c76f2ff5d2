// Attention for one query. A team of threads takes four keys at a time and keeps a softmax of its
// own, so the teams meet only at the end. With SPLIT, several groups take the blocks of keys in
// turn, and merge_attention.glsl joins their sums.
@variants dtype, storage, packing, parameters

// HEADS consecutive batches share their keys and values. A thread has OWN_QUADS of each of those.
@constant TEAM, OWN_QUADS, VALUE_QUADS, HEADS, SPLIT
@param part_count, group_count
@write store(batch, part, value_quad; vec4 result)
#if SUBGROUP_SIZE > TEAM
#define SLOT_THREADS SUBGROUP_SIZE
#else
#define SLOT_THREADS TEAM
#endif
@include attention.glsl
@include await.glsl

#define FOR_HEADS [[unroll]] for (int h = 0; h < HEADS; ++h)
#define FOR_OWN_QUADS [[unroll]] for (int j = 0, quad = member; j < OWN_QUADS; ++j, quad += TEAM)

const int TILE_KEYS = GROUP_SIZE / TEAM * 4;
// Teams that share a subgroup merge without shared memory, and then share a slot.
const int SLOTS = GROUP_SIZE / SLOT_THREADS;
shared vec4 slot_sums[HEADS][SLOTS][TEAM * OWN_QUADS];
shared vec2 slot_weights[HEADS][SLOTS];

int member;
vec4 queries[HEADS][OWN_QUADS], result[HEADS][OWN_QUADS];
float highest[HEADS], total[HEADS];

void take_keys(int batch, int first_key) {
  mat4 keys[OWN_QUADS], values[OWN_QUADS];
  uint loaded = 0;
  FOR_OWN_QUADS {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      keys[j][i] = key(batch, first_key + i, quad);
      values[j][i] = value(batch, first_key + i, quad);
      loaded |= floatBitsToUint(keys[j][i].x) | floatBitsToUint(values[j][i].x);
    }
  }
  FOR_HEADS {
    vec4 products = vec4(zero_after(loaded, key_count));
    FOR_OWN_QUADS products += queries[h][j] * keys[j];
    vec4 scores = score(batch + h, 0, first_key / 4, team_reduce(products, false));
    float raised = max(highest[h], highest_of(scores));
    float centre = centre_of(raised), shrink = exp(highest[h] - centre);
    vec4 weights = op_exp(scores - centre);
    highest[h] = raised;
    total[h] = total[h] * shrink + dot(weights, vec4(1.0));
    FOR_OWN_QUADS result[h][j] = result[h][j] * shrink + values[j] * weights;
  }
}

void fill_slot(int h, float own_highest, float own_total, vec4 sums[OWN_QUADS]) {
  float slot_highest = reduce_threads(vec4(own_highest), true, TEAM, SLOT_THREADS).x;
  float shrink = exp(own_highest - centre_of(slot_highest));
  float slot_total = reduce_threads(vec4(own_total * shrink), false, TEAM, SLOT_THREADS).x;
  FOR_OWN_QUADS sums[j] = reduce_threads(sums[j] * shrink, false, TEAM, SLOT_THREADS);
  int slot = thread_index() / SLOT_THREADS, place = thread_index() % SLOT_THREADS;
  if (place == 0) slot_weights[h][slot] = vec2(slot_highest, slot_total);
  FOR_OWN_QUADS if (place < TEAM) slot_sums[h][slot][quad] = sums[j];
}

void merge_slots(int batch, int part, int h, int quad) {
  float top = -INFINITY, weight = 0.0;
  UNROLL_ON_GPU for (int slot = 0; slot < SLOTS; ++slot) top = max(top, slot_weights[h][slot].x);
  vec4 sum = vec4(0.0);
  UNROLL_ON_GPU for (int slot = 0; slot < SLOTS; ++slot) {
    float shrink = exp(slot_weights[h][slot].x - centre_of(top));
    weight += slot_weights[h][slot].y * shrink;
    sum += slot_sums[h][slot][min(quad, VALUE_QUADS - 1)] * shrink;
  }
#if SPLIT
  store(batch + h, part, quad, quad < VALUE_QUADS ? sum : vec4(top, weight, 0.0, 0.0));
#else
  store(batch + h, 0, quad, key_count > 0 ? sum / weight : vec4(0.0));
#endif
}

void attend(int batch, int part) {
  member = thread_index() % TEAM;
  int end = 0;
  FOR_HEADS {
    end = max(end, min(key_limit(batch + h, 0).x, key_count));
    highest[h] = -INFINITY;
    total[h] = 0.0;
    FOR_OWN_QUADS {
      queries[h][j] = query(batch + h, 0, quad);
      result[h][j] = vec4(0.0);
    }
  }
  // The first block does not wait to learn where the visible keys end.
  int first = part * TILE_KEYS;
  [[dont_unroll]] do {
    take_keys(batch, first + thread_index() / TEAM * 4);
    first += part_count * TILE_KEYS;
  } while (first < end);

  FOR_HEADS fill_slot(h, highest[h], total[h], result[h]);
  barrier();
  const int QUADS = VALUE_QUADS + SPLIT;
  [[dont_unroll]] for (int at = thread_index(); at < HEADS * QUADS; at += GROUP_SIZE) {
    merge_slots(batch, part, at / QUADS, at % QUADS);
  }
}

void main() {
  int group = group_index();
  if (group < group_count) attend(group / part_count * HEADS, group % part_count);
}
