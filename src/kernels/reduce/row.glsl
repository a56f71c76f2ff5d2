// Softmax and the norms. A team of threads takes a row, and makes three passes over it: for its
// centre, for its spread about that centre, and for the result.
@variants dtype, storage, packing, parameters

// KEPT is the number of quads that a thread keeps in registers, or 0 to read a long row anew.
@constant NORM, TEAM, KEPT
@param row_count, quad_count
@read load(row, quad)
@read counts(quad)
@read reciprocal_length()
@read epsilon()
@write store(row, quad; vec4 normalised)
@include team.glsl

#define SOFTMAX 0
#define LOG_SOFTMAX 1
#define STANDARD 2
#define RMS 3

#if KEPT > 0
#define FOR_EACH_QUAD [[unroll]] for (int i = 0, quad = member; i < KEPT; ++i, quad += TEAM)
#define VALUE kept[i]
#else
#define FOR_EACH_QUAD for (int quad = member; quad < quad_count; quad += TEAM)
#define VALUE load(row, quad)
#endif

void main() {
  int member = thread_index() % TEAM;
  int own_row = group_index() * (GROUP_SIZE / TEAM) + thread_index() / TEAM;
  int row = min(own_row, row_count - 1);
#if KEPT > 0
  vec4 kept[KEPT];
  FOR_EACH_QUAD kept[i] = load(row, quad);
#endif

  float centre = 0.0;
#if NORM == STANDARD
  vec4 total = vec4(0.0);
  FOR_EACH_QUAD total += VALUE;
  centre = team_sum(total) * reciprocal_length().x;
#elif NORM != RMS
  vec4 highest = vec4(-INFINITY);
  FOR_EACH_QUAD highest = max(highest, choose(counts(quad), VALUE, vec4(-INFINITY)));
  centre = team_max(highest);
#endif

  vec4 spread = vec4(0.0);
  FOR_EACH_QUAD {
    vec4 x = VALUE - centre;
    spread += choose(counts(quad), NORM >= STANDARD ? x * x : op_exp(x), vec4(0.0));
  }
  float sum = team_sum(spread);
  vec4 scale = NORM == SOFTMAX ? vec4(1.0 / sum) : op_rsqrt(sum * reciprocal_length() + epsilon());

  FOR_EACH_QUAD {
    if (own_row >= row_count || quad >= quad_count) continue;
    vec4 x = VALUE - centre;
    store(row, quad, NORM == LOG_SOFTMAX ? x - op_log(vec4(sum)) : (NORM == SOFTMAX ? op_exp(x) : x) * scale);
  }
}
