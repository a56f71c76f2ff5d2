// Sorts segments of a row, each in shared memory: first a thread's own items, and then by merging
// runs of doubling length. Only the first KEPT items of a run are made, so a top-k soon has little left
// to do.
@variants dtype, storage, packing, parameters

// Both are powers of two, from ITEMS up to BLOCK.
@constant SEGMENT, KEPT
@param segment_count
@read load(word, segment, quad)
@write store(word, segment, quad; ivec4 words)
@include merge_path.glsl

// Swapping only neighbours keeps equal keys in order.
void sort_own() {
  [[unroll]] for (int round = 0; round < ITEMS; ++round) {
    [[unroll]] for (int i = round % 2; i + 1 < ITEMS; i += 2) {
      Item first = own[i], second = own[i + 1];
      bool swaps = is_before(second, first);
      own[i] = swaps ? second : first;
      own[i + 1] = swaps ? first : second;
    }
  }
}

void main() {
  int first_segment = group_index() * (BLOCK / SEGMENT), at = thread_index() * ITEMS;
  int segment = min(first_segment + at / SEGMENT, segment_count - 1);
  FOR_WORDS [[unroll]] for (int i = 0; i < ITEMS; i += 4) {
    ivec4 words = load(word, segment, (at % SEGMENT + i) / 4);
    [[unroll]] for (int j = 0; j < 4; ++j) own[i + j][word] = words[j];
  }
  sort_own();

  [[dont_unroll]] for (int run = ITEMS; run < SEGMENT; run *= 2) {
    barrier();
    if (at < BLOCK) FOR_ITEMS put(at + i, own[i]);
    barrier();
    int had = min(run, KEPT), made = min(2 * run, KEPT);
    int start = (thread_index() * ITEMS >> findMSB(made)) * 2 * run, skip = thread_index() * ITEMS & made - 1;
    at = start + skip;
    if (at < BLOCK) merge(start, start + had, start + run, start + run + had, skip);
  }

  segment = first_segment + at / SEGMENT;
  if (at >= BLOCK || segment >= segment_count) return;
  FOR_WORDS [[unroll]] for (int i = 0; i < ITEMS; i += 4) store(word, segment, (at % SEGMENT + i) / 4, own_quad(word, i));
}
