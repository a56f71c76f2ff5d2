// Merges each two neighbouring runs of a row. A workgroup makes one block of the result: it finds which
// parts of the two runs go there, and merges those in shared memory.
@variants parameters

// Rows and runs are whole blocks.
@param block_count, row_length, run_length
@read load(word, row, position)
@write store(word, row, quad; ivec4 words)
@include merge_path.glsl

// So many threads search for the block's start, and as many for its end.
const int PROBES = 32;
shared int passed[2];
shared int taken[2];

Item load_item(int row, int position) {
  Item item;
  FOR_WORDS item[word] = load(word, row, position).x;
  return item;
}

// Sets `taken` to how many items of run `a` come before the block's start, and before its end. Each
// round probes evenly spaced places, since a bisection would wait for memory at every step.
void find_parts(int row, int a, int b, int b_end, int first) {
  int side = min(thread_index() / PROBES, 1), probe = thread_index() - side * PROBES;
  int skip = first + side * BLOCK, low = max(0, skip - (b_end - b)), high = min(skip, b - a);
  for (int span = run_length; span > 0; span /= PROBES) {
    barrier();
    if (probe == 0) passed[side] = 0;
    barrier();
    int step = (high - low + PROBES - 1) / PROBES;
    if (probe < PROBES && low + probe * step < high) {
      int middle = low + probe * step;
      if (!is_before(load_item(row, b + skip - 1 - middle), load_item(row, a + middle))) atomicAdd(passed[side], 1);
    }
    barrier();
    high = min(high, low + passed[side] * step);
    if (passed[side] > 0) low += (passed[side] - 1) * step + 1;
  }
  if (probe == 0) taken[side] = low;
  barrier();
}

void merge_block(int row, int first) {
  int a = first / run_length / 2 * 2 * run_length;
  int b = a + min(run_length, row_length - a), b_end = b + min(run_length, row_length - b);
  find_parts(row, a, b, b_end, first - a);
  int from_a = taken[1] - taken[0], a_start = a + taken[0], b_start = b + first - a_start;
  FOR_ITEMS {
    int at = i * GROUP_SIZE + thread_index();
    own[i] = load_item(row, at < from_a ? a_start + at : b_start + at - from_a);
  }
  FOR_ITEMS put(i * GROUP_SIZE + thread_index(), own[i]);
  barrier();
  merge(0, from_a, from_a, BLOCK, thread_index() * ITEMS);
  FOR_WORDS [[unroll]] for (int i = 0; i < ITEMS; i += 4) {
    store(word, row, (first + thread_index() * ITEMS + i) / 4, own_quad(word, i));
  }
}

void main() {
  int blocks = row_length / BLOCK;
  if (group_index() < block_count) merge_block(group_index() / blocks, group_index() % blocks * BLOCK);
}
