// Computes each quad of a tensor on its own: elementwise chains, and every transfer whose reads
// are near each other when its writes are.
@variants dtype, storage, packing, parameters

// The result of a repeat is several COPIES of what is computed.
@constant QUADS_PER_THREAD, COPIES
@type Value
@param quad_count, group_count
@read compute(quad)
@write store(quad, copy; Value value)

void main() {
  if (group_index() >= group_count) return;
  int first = group_index() * (GROUP_SIZE * QUADS_PER_THREAD) + thread_index();

  // All loads are under way before the first store waits for one.
  Value values[QUADS_PER_THREAD];
  [[unroll]] for (int i = 0; i < QUADS_PER_THREAD; ++i) {
    values[i] = compute(min(first + i * GROUP_SIZE, quad_count - 1));
  }
  for (int copy = 0; copy < COPIES; ++copy) {
    [[unroll]] for (int i = 0; i < QUADS_PER_THREAD; ++i) {
      int quad = first + i * GROUP_SIZE;
      if (quad < quad_count) store(quad, copy, values[i]);
    }
  }
}
