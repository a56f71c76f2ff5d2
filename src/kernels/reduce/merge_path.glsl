// What the two kernels of the merge sort share. An item is a key of WORDS signed words, the most
// significant first, and then the position that it came from. A workgroup has a block of them in
// shared memory, and each thread makes ITEMS consecutive ones of a merge.
@constant WORDS

#if WORDS == 1
#define Item ivec2
bool is_before(Item a, Item b) { return a.x < b.x; }
#else
#define Item ivec3
bool is_before(Item a, Item b) { return a.x < b.x || (a.x == b.x && a.y < b.y); }
#endif
#define FOR_WORDS [[unroll]] for (int word = 0; word <= WORDS; ++word)
#define FOR_ITEMS [[unroll]] for (int i = 0; i < ITEMS; ++i)

const int ITEMS = 8, BLOCK = GROUP_SIZE * ITEMS;
// A spare word after every 32 puts the items of neighbouring threads in different banks.
shared int block[WORDS + 1][BLOCK + BLOCK / 32 + 1];
Item own[ITEMS];

Item get(int at) {
  Item item;
  FOR_WORDS item[word] = block[word][at + (at >> 5)];
  return item;
}

void put(int at, Item item) { FOR_WORDS block[word][at + (at >> 5)] = item[word]; }

ivec4 own_quad(int word, int i) { return ivec4(own[i][word], own[i + 1][word], own[i + 2][word], own[i + 3][word]); }

// Sets `own` to the items that follow the first `skip` in the merge of two runs. A bisection finds
// how many of those skipped are from each. Among equal keys, those of run `a` go first.
void merge(int a, int a_end, int b, int b_end, int skip) {
  int low = max(0, skip - (b_end - b)), high = min(skip, a_end - a);
  while (low < high) {
    int middle = (low + high) >> 1;
    if (is_before(get(b + skip - 1 - middle), get(a + middle))) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  a += low;
  b += skip - low;
  Item next_a = get(a), next_b = get(b);
  FOR_ITEMS {
    bool from_b = b < b_end && (a >= a_end || is_before(next_b, next_a));
    own[i] = from_b ? next_b : next_a;
    a += int(!from_b);
    b += int(from_b);
    Item next = get(from_b ? b : a);
    next_a = from_b ? next_a : next;
    next_b = from_b ? next : next_b;
  }
}
