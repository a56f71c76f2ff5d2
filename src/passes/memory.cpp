#include "passes/memory.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/symbolic/shape.hpp"

namespace pumice::passes {
namespace {

int64_t align(int64_t bytes, int64_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

int level_count(std::span<const Lifetime> lifetimes) {
  int count = 0;
  for (const Lifetime& lifetime : lifetimes) count = std::max(count, lifetime.last + 1);
  return count;
}

template <class Key>
std::vector<int> descending(size_t count, const Key& key) {
  std::vector<int> order = sequence(0, count);
  std::ranges::stable_sort(order, std::greater{}, key);
  return order;
}

/// Offsets in one address space, in which nothing straddles a multiple of the block limit.
struct Arrangement {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Puts each lifetime, in the given order, at the lowest address that is free throughout it.
Arrangement pack(std::span<const Lifetime> lifetimes, std::span<const int> order,
                 int64_t block_limit) {
  // The lifetimes placed so far, in buckets of 16 levels. Only the buckets that a lifetime overlaps
  // are searched, so the cost does not grow with the graph's length.
  constexpr int span = 16;
  std::vector<std::vector<int>> placed((level_count(lifetimes) + span - 1) / span);
  Arrangement arrangement{std::vector<int64_t>(lifetimes.size())};
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const int id : order) {
    const auto [bytes, first, last] = lifetimes[id];
    taken.clear();
    for (int bucket = first / span; bucket <= last / span; ++bucket) {
      for (const int other : placed[bucket]) {
        const Lifetime& rival = lifetimes[other];
        const int meeting = std::max(first, rival.first);
        if (meeting <= std::min(last, rival.last) && meeting / span == bucket) {
          taken.emplace_back(arrangement.offsets[other], arrangement.offsets[other] + rival.bytes);
        }
      }
      placed[bucket].push_back(id);
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (offset + bytes <= begin) break;
      offset = std::max(offset, end);
      if (offset % block_limit + bytes > block_limit) offset = align(offset, block_limit);
    }
    arrangement.offsets[id] = offset;
    arrangement.bytes = std::max(arrangement.bytes, offset + bytes);
  }
  return arrangement;
}

/// Largest first is nearly always within a few percent of the peak. Where it is not, whatever
/// ended up on top moves forward in the order, and the packing is tried again.
Arrangement pack_tightly(std::span<const Lifetime> lifetimes, int64_t block_limit) {
  const int64_t peak = live_peak(lifetimes);
  const int64_t good_enough = peak + peak / 16;
  const size_t attempts = std::min<size_t>(32, 16384 / (lifetimes.size() + 1));
  std::vector<int> order =
      descending(lifetimes.size(), [&](int id) { return lifetimes[id].bytes; });
  Arrangement best = pack(lifetimes, order, block_limit);
  Arrangement last = best;
  for (size_t attempt = 0; attempt < attempts && best.bytes > good_enough; ++attempt) {
    std::ranges::stable_partition(
        order, [&](int id) { return last.offsets[id] + lifetimes[id].bytes > good_enough; });
    last = pack(lifetimes, order, block_limit);
    if (last.bytes < best.bytes) best = last;
  }
  return best;
}

}  // namespace

int64_t live_peak(std::span<const Lifetime> lifetimes) {
  std::vector<int64_t> changes(level_count(lifetimes) + 1);
  for (const Lifetime& lifetime : lifetimes) {
    changes[lifetime.first] += lifetime.bytes;
    changes[lifetime.last + 1] -= lifetime.bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

Placement place(std::span<const Lifetime> lifetimes, int64_t alignment, int64_t block_limit) {
  block_limit -= block_limit % alignment;
  std::vector<Lifetime> aligned(lifetimes.begin(), lifetimes.end());
  for (Lifetime& lifetime : aligned) lifetime.bytes = align(lifetime.bytes, alignment);
  const Arrangement arrangement = pack_tightly(aligned, block_limit);

  Placement placement;
  for (size_t id = 0; id < aligned.size(); ++id) {
    const auto block = size_t(arrangement.offsets[id] / block_limit);
    const int64_t offset = arrangement.offsets[id] % block_limit;
    placement.slots.push_back({int(block), offset});
    placement.blocks.resize(std::max(placement.blocks.size(), block + 1));
    placement.blocks[block] = std::max(placement.blocks[block], offset + aligned[id].bytes);
  }
  return placement;
}

std::vector<int> share_objects(std::span<const Lifetime> lifetimes) {
  // For each object, the lifetimes that it holds: a map from last level to first level.
  std::vector<std::map<int, int>> tenants;
  std::vector<int> objects(lifetimes.size());
  for (const int id : descending(lifetimes.size(), [&](int i) { return lifetimes[i].bytes; })) {
    const Lifetime& lifetime = lifetimes[id];
    auto object = std::ranges::find_if(tenants, [&](const std::map<int, int>& taken) {
      const auto next = taken.lower_bound(lifetime.first);
      return next == taken.end() || next->second > lifetime.last;
    });
    if (object == tenants.end()) object = tenants.emplace(object);
    object->emplace(lifetime.last, lifetime.first);
    objects[id] = int(object - tenants.begin());
  }
  return objects;
}

}  // namespace pumice::passes
