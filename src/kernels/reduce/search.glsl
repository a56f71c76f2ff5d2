// Binary search, in each component of a quad, for the first step at which a condition fails.
@variants dtype, storage, packing, parameters

@param quad_count, step_count
@read holds(quad, x, y, z, w)
@write store(quad; ivec4 count)

void main() {
  int quad = group_index() * GROUP_SIZE + thread_index();
  if (uint(quad) >= quad_count) return;
  ivec4 count = ivec4(0);
  for (int bit = findMSB(step_count); bit >= 0; --bit) {
    ivec4 more = count + (1 << bit), at = min(more, step_count) - 1;
    bvec4 passes = both(lessThanEqual(more, ivec4(step_count)), holds(quad, at.x, at.y, at.z, at.w));
    count = choose(passes, more, count);
  }
  store(quad, count);
}
