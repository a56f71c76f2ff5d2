// One step of a stable merge sort. Each thread finds where its element goes by counting, in each of
// the other WAYS - 1 sorted runs, the elements that go before it. No thread waits for another.
@variants dtype, storage, packing, parameters

@constant WAYS
@type Key
@param element_count, row_length, run_length
@read key(row, position)
@read is_less(; Key a, Key b)
@write move(row, source, destination)

// Equal keys go first if they come from an earlier run.
int count_before(Key own, int row, int start, bool earlier) {
  int low = 0, high = min(run_length, row_length - start);
  while (low < high) {
    int middle = low + (high - low) / 2;
    Key other = key(row, start + middle);
    bool before = earlier ? !is_less(own, other).x : is_less(other, own).x;
    if (before) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

void main() {
  int element = group_index() * GROUP_SIZE + thread_index();
  if (uint(element) >= element_count) return;
  int row = element / row_length, position = element % row_length;
  int own_run = position / run_length, first_run = own_run / WAYS * WAYS;
  int end_run = min(first_run + WAYS, (row_length - 1) / run_length + 1);
  Key own = key(row, position);
  int destination = position - (own_run - first_run) * run_length;
  for (int run = first_run; run < end_run; ++run) {
    if (run != own_run) destination += count_before(own, row, run * run_length, run < own_run);
  }
  move(row, position, destination);
}
