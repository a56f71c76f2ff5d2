// Computes each quad of a tensor on its own: elementwise chains, and every transfer whose reads
// are near each other when its writes are.
@variants dtype, storage, packing, parameters

@constant QUADS_PER_THREAD
@type Value
@param quad_count, group_count
@read block_of(group)
@read compute(quad)
@write store(quad; Value value)

void main() {
  if (group_index() >= group_count) return;
  int first = block_of(group_index()).x * (GROUP_SIZE * QUADS_PER_THREAD) + thread_index();

  // All loads are under way before the first store waits for one.
  Value values[QUADS_PER_THREAD];
  [[unroll]] for (int i = 0; i < QUADS_PER_THREAD; ++i) {
    values[i] = compute(min(first + i * GROUP_SIZE, quad_count - 1));
  }
  [[unroll]] for (int i = 0; i < QUADS_PER_THREAD; ++i) {
    int quad = first + i * GROUP_SIZE;
    if (quad < quad_count) store(quad, values[i]);
  }
}
