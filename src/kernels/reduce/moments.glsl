// Means and variances in one pass. A set of values is its count, its mean and its sum of squares
// about that mean, and two such sets join without cancellation (Chan, Golub and LeVeque).
//
// The values are a matrix of steps by lanes. A workgroup takes QUADS quads of lanes, and every
// `part_count`th block of steps. A second dispatch, the LAST, joins what those leave of each row.
@variants storage, parameters

@constant QUADS, AT_ONCE, LAST
@param quad_count, step_count, part_count, group_count
// The batch, the first quad and the part, in x, y and z.
@read place_of(group)
// Past the last step, these are zeros.
@read counts(batch, quad, step)
@read means(batch, quad, step)
@read squares(batch, quad, step)
// Which of the three. The LAST stores once: the mean in x, and the variance in y.
@write store(batch, quad, part, which; vec4 value)

const int SPLIT = GROUP_SIZE / QUADS;

struct Moments {
  vec4 count, mean, squares;
};
shared Moments shared_moments[GROUP_SIZE];

Moments joined(Moments a, Moments b) {
  vec4 count = a.count + b.count, share = b.count / max(count, 1.0), apart = b.mean - a.mean;
  return Moments(count, a.mean + apart * share, a.squares + b.squares + apart * share * (apart * a.count));
}

// Sums start from the first mean, so that equal values have exactly that for theirs.
Moments of_block(int batch, int quad, int first) {
  Moments each[AT_ONCE], whole = Moments(vec4(0.0), vec4(0.0), vec4(0.0));
  [[unroll]] for (int i = 0; i < AT_ONCE; ++i) {
    int step = first + i * SPLIT;
    each[i] = Moments(counts(batch, quad, step), means(batch, quad, step), squares(batch, quad, step));
  }
  [[unroll]] for (int i = 0; i < AT_ONCE; ++i) {
    whole.count += each[i].count;
    whole.mean += each[i].count * (each[i].mean - each[0].mean);
  }
  whole.mean = each[0].mean + whole.mean / max(whole.count, 1.0);
  [[unroll]] for (int i = 0; i < AT_ONCE; ++i) {
    vec4 apart = each[i].mean - whole.mean;
    whole.squares += each[i].squares + each[i].count * apart * apart;
  }
  return whole;
}

#define SWIZZLED(m, order) Moments(m.count.order, m.mean.order, m.squares.order)

void main() {
  int thread = thread_index(), member = thread / QUADS;
  ivec3 place = place_of(min(group_index(), group_count - 1)).xyz;
  int quad = place.y + thread % QUADS;
  Moments own = Moments(vec4(0.0), vec4(0.0), vec4(0.0));
  [[dont_unroll]] for (int first = place.z * SPLIT * AT_ONCE; first < step_count; first += part_count * SPLIT * AT_ONCE) {
    own = joined(own, of_block(place.x, min(quad, quad_count - 1), first + member));
  }
  UNROLL_ON_GPU for (int members = SPLIT / 2; members > 0; members /= 2) {
    if (member >= members && member < 2 * members) shared_moments[thread] = own;
    barrier();
    if (member < members) own = joined(own, shared_moments[thread + members * QUADS]);
  }
  if (member != 0 || quad >= quad_count || group_index() >= group_count) return;
#if LAST
  own = joined(own, SWIZZLED(own, zwxy));
  own = joined(own, SWIZZLED(own, yxwz));
  store(place.x, 0, 0, 0, vec4(own.mean.x, own.squares.x / own.count.x, 0.0, 0.0));
#else
  store(place.x, quad, place.z, 0, own.count);
  store(place.x, quad, place.z, 1, own.mean);
  store(place.x, quad, place.z, 2, own.squares);
#endif
}
