// Computes each quad of a tensor on its own: elementwise chains, and every transfer whose reads
// are near each other when its writes are.
@variants dtype, storage, packing, parameters

@constant QUADS_PER_THREAD
@type Value
@param quad_count
@read compute(quad)
@write store(quad; Value value)

void main() {
  uint first = group_index() * (GROUP_SIZE * QUADS_PER_THREAD) + thread_index();
  if (first >= quad_count) return;

  // All loads are under way before the first store waits for one.
  Value values[QUADS_PER_THREAD];
  [[unroll]] for (int i = 0; i < QUADS_PER_THREAD; ++i) {
    values[i] = compute(min(int(first) + i * GROUP_SIZE, quad_count - 1));
  }
  [[unroll]] for (int i = 0; i < QUADS_PER_THREAD; ++i) {
    int quad = int(first) + i * GROUP_SIZE;
    if (quad < quad_count) store(quad, values[i]);
  }
}
