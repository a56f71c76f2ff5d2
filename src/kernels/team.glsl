// Sums and maxima over a team: TEAM consecutive threads, a power of two. Every thread of the group
// must call them, and all of a team get the same bits.

#if TEAM > SUBGROUP_SIZE
shared vec4 team_values[GROUP_SIZE];
#endif

vec4 team_fold(vec4 value, bool take_max) {
#if SUBGROUP_SIZE > 1
  [[unroll]] for (uint apart = 1; apart < min(TEAM, SUBGROUP_SIZE); apart *= 2) {
    vec4 other = subgroupShuffleXor(value, apart);
    value = take_max ? max(value, other) : value + other;
  }
#endif
#if TEAM > SUBGROUP_SIZE
  // Up to eight values per round, as barriers cost more than reads.
  int thread = thread_index();
  [[unroll]] for (int apart = SUBGROUP_SIZE; apart < TEAM; apart *= 8) {
    const int count = min(8, TEAM / apart);
    barrier();
    team_values[thread] = value;
    barrier();
    int first = thread & ~((count - 1) * apart);
    value = team_values[first];
    UNROLL_ON_GPU for (int i = 1; i < count; ++i) {
      vec4 other = team_values[first + i * apart];
      value = take_max ? max(value, other) : value + other;
    }
  }
#endif
  return value;
}

float team_sum(vec4 x) { return team_fold(vec4((x.x + x.y) + (x.z + x.w)), false).x; }
float team_max(vec4 x) { return team_fold(vec4(max(max(x.x, x.y), max(x.z, x.w))), true).x; }
