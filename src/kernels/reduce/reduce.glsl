// Reduces a run of elements into each quad of the output: sums and extremes, pooling windows,
// depthwise convolution. SPLIT threads share a quad, in an order that never varies.
@variants dtype, storage, packing, parameters

// STEPS is the length of a run that is short enough to unroll, and otherwise 0. With
// SPLIT_INNERMOST, neighbouring threads take neighbouring steps instead of neighbouring quads.
@constant SPLIT, SPLIT_INNERMOST, STEPS
@type Value
@param quad_count, step_count
@read element(quad, step)
@read useful_steps(quad)
@read identity()
@read combine(; Value a, Value b)
@write store(quad; Value total)

const int QUADS = GROUP_SIZE / SPLIT;

#if SPLIT > 1
shared Value partial[GROUP_SIZE];
#endif

Value reduce_run(int quad, int part) {
  Value total = identity();
#if STEPS > 0
  UNROLL_ON_GPU for (int step = 0; step < STEPS; ++step) total = combine(total, element(quad, step));
#else
  ivec4 useful = useful_steps(quad);
  int step = part, end = min(step_count, max(max(useful.x, useful.y), max(useful.z, useful.w)));
#if !SOFTWARE
  for (; step < end - 3 * SPLIT; step += 4 * SPLIT) {
    total = combine(total, combine(combine(element(quad, step), element(quad, step + SPLIT)),
                                   combine(element(quad, step + 2 * SPLIT),
                                           element(quad, step + 3 * SPLIT))));
  }
#endif
  for (; step < end; step += SPLIT) total = combine(total, element(quad, step));
#endif
  return total;
}

void main() {
  int thread = thread_index();
  int part = SPLIT_INNERMOST == 1 ? thread % SPLIT : thread / QUADS;
  int quad = group_index() * QUADS + (SPLIT_INNERMOST == 1 ? thread / SPLIT : thread % QUADS);
  Value total = identity();
  if (quad < quad_count) total = reduce_run(quad, part);

#if SPLIT > 1
  const int neighbour = SPLIT_INNERMOST == 1 ? 1 : QUADS;
  UNROLL_ON_GPU for (int parts = SPLIT / 2; parts > 0; parts /= 2) {
    if (part >= parts && part < 2 * parts) partial[thread] = total;
    barrier();
    if (part < parts) total = combine(total, partial[thread + parts * neighbour]);
  }
#endif
  if (quad < quad_count && part == 0) store(quad, total);
}
