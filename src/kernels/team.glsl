// Sums and maxima over a team: TEAM consecutive threads, a power of two. They go by shuffles within a
// subgroup, and through shared memory beyond it. Every thread of the workgroup must call them, and
// all of a team get the same bits.

// The most threads that the template reduces over, if that is more than a team.
#ifndef WIDEST_REDUCTION
#define WIDEST_REDUCTION TEAM
#endif

#if WIDEST_REDUCTION > SUBGROUP_SIZE
shared vec4 team_values[GROUP_SIZE];
#endif

// Reduces over every `first`th thread of each `end` consecutive ones. Both are constant powers of two.
vec4 reduce_threads(vec4 value, bool take_max, int first, int end) {
#if SUBGROUP_SIZE > 1
  [[unroll]] for (int apart = 1; apart < SUBGROUP_SIZE; apart *= 2) {
    if (apart < first || apart >= end) continue;
    vec4 other = subgroupShuffleXor(value, apart);
    value = take_max ? max(value, other) : value + other;
  }
#endif
#if WIDEST_REDUCTION > SUBGROUP_SIZE
  // Up to eight values per round, as barriers cost more than reads.
  int thread = thread_index();
  [[unroll]] for (int stride = SUBGROUP_SIZE; stride < WIDEST_REDUCTION; stride *= 8) {
    int apart = stride * max(first / SUBGROUP_SIZE, 1), count = min(8, end / apart);
    if (apart >= end) continue;
    barrier();
    team_values[thread] = value;
    barrier();
    int lowest = thread & ~((count - 1) * apart);
    value = team_values[lowest];
    UNROLL_ON_GPU for (int i = 1; i < 8; ++i) {
      if (i >= count) break;
      vec4 other = team_values[lowest + i * apart];
      value = take_max ? max(value, other) : value + other;
    }
  }
#endif
  return value;
}

vec4 team_reduce(vec4 value, bool take_max) { return reduce_threads(value, take_max, 1, TEAM); }
float team_sum(vec4 x) { return team_reduce(vec4((x.x + x.y) + (x.z + x.w)), false).x; }
float team_max(vec4 x) { return team_reduce(vec4(max(max(x.x, x.y), max(x.z, x.w))), true).x; }
