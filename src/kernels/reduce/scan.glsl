// Running sums, products and extremes. A team of threads walks a segment of a row, a quad each at a
// time, and carries the total so far.
@variants dtype, storage, packing, parameters

@constant TEAM, IS_INT64
@type Value
@param segment_count, quad_count
@read load(segment, quad)
@read total_before(segment)
@read identity()
@read combine(; Value a, Value b)
@write store(segment, quad; Value total)

#if IS_INT64
#define SWIZZLE(x, components) long4(x.low.components, x.high.components)
#else
#define SWIZZLE(x, components) x.components
#endif

shared Value totals[GROUP_SIZE];

Value scan_components(Value x) {
  x = combine(choose(bvec4(0, 1, 1, 1), SWIZZLE(x, xxyz), identity()), x);
  return combine(choose(bvec4(0, 0, 1, 1), SWIZZLE(x, xxxy), identity()), x);
}

// Leaves in `totals` each thread's value combined with those of the team's earlier threads.
void scan_team(Value total, int member) {
  int thread = thread_index();
  for (int apart = 1;; apart *= 2) {
    barrier();
    totals[thread] = total;
    barrier();
    if (apart >= TEAM) break;
    if (member >= apart) total = combine(totals[thread - apart], total);
  }
}

void main() {
  int thread = thread_index(), member = thread % TEAM;
  int own_segment = group_index() * (GROUP_SIZE / TEAM) + thread / TEAM;
  int segment = min(own_segment, segment_count - 1);
  Value carried = total_before(segment);
  for (int first = 0; first < quad_count; first += TEAM) {
    int quad = first + member;
    Value own = scan_components(load(segment, min(quad, quad_count - 1)));
    scan_team(SWIZZLE(own, wwww), member);
    Value before = carried;
    if (member > 0) before = combine(carried, totals[thread - 1]);
    if (own_segment < segment_count && quad < quad_count) store(segment, quad, combine(before, own));
    carried = combine(carried, totals[thread - member + TEAM - 1]);
  }
}
