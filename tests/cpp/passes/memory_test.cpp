// Scheduling into levels, and placing lifetimes in memory.

#include "passes/memory.hpp"

#include <gmock/gmock.h>

#include <random>

#include "passes/schedule.hpp"

namespace pumice::passes {
namespace {

using testing::ElementsAre;

constexpr int64_t no_limit = int64_t{1} << 40;

bool meet(const Lifetime& a, const Lifetime& b) { return a.first <= b.last && b.first <= a.last; }

/// Like a network's: mostly short lives, a few skip connections, and sizes far apart.
std::vector<Lifetime> random_lifetimes(unsigned seed, int count) {
  std::mt19937 random(seed);
  std::vector<Lifetime> lifetimes;
  for (int i = 0; i < count; ++i) {
    const int length = 1 + int(random() % (random() % 6 == 0 ? 40 : 3));
    lifetimes.push_back({int64_t(1 + random() % 7) << (10 + random() % 5), i / 2, i / 2 + length});
  }
  return lifetimes;
}

void expect_sound(const std::vector<Lifetime>& lifetimes, const Placement& placement) {
  for (size_t a = 0; a < lifetimes.size(); ++a) {
    const auto [block, offset] = placement.slots[a];
    ASSERT_EQ(offset % 256, 0);
    ASSERT_LE(offset + lifetimes[a].bytes, placement.blocks[block]);
    for (size_t b = 0; b < a; ++b) {
      const Placement::Slot other = placement.slots[b];
      if (other.block != block || !meet(lifetimes[a], lifetimes[b])) continue;
      ASSERT_TRUE(offset + lifetimes[a].bytes <= other.offset ||
                  other.offset + lifetimes[b].bytes <= offset);
    }
  }
}

TEST(Memory, PeakCountsBothEndsOfALifetime) {
  EXPECT_EQ(live_peak(std::vector<Lifetime>{{10, 0, 1}, {20, 1, 2}, {5, 2, 3}}), 30);
  EXPECT_EQ(live_peak({}), 0);
  EXPECT_TRUE(place({}, 256, no_limit).blocks.empty());
}

TEST(Memory, PacksWithinAQuarterOfThePeak) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    const auto lifetimes = random_lifetimes(seed, 150);
    const Placement placement = place(lifetimes, 256, no_limit);
    expect_sound(lifetimes, placement);
    ASSERT_EQ(placement.blocks.size(), 1);
    EXPECT_LE(placement.blocks[0], live_peak(lifetimes) * 5 / 4) << "seed " << seed;
  }
}

TEST(Memory, SpillsIntoMoreBlocksAtTheLimit) {
  constexpr int64_t limit = 120'000;
  for (unsigned seed = 0; seed < 10; ++seed) {
    const auto lifetimes = random_lifetimes(seed, 150);
    const Placement placement = place(lifetimes, 256, limit);
    expect_sound(lifetimes, placement);
    EXPECT_GT(placement.blocks.size(), 1);
    EXPECT_THAT(placement.blocks,
                testing::Each(testing::AllOf(testing::Gt(0), testing::Le(limit))));
  }
}

TEST(Memory, ObjectsAreSharedOnlyAcrossTime) {
  const auto lifetimes = random_lifetimes(1, 150);
  const std::vector<int> objects = share_objects(lifetimes);
  for (size_t a = 0; a < lifetimes.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      ASSERT_FALSE(objects[a] == objects[b] && meet(lifetimes[a], lifetimes[b]));
    }
  }
  EXPECT_THAT(share_objects(std::vector<Lifetime>{{8, 0, 1}, {8, 1, 2}, {8, 2, 3}, {8, 3, 4}}),
              ElementsAre(0, 1, 0, 1));
}

void add(Program& program, const std::vector<TensorId>& reads, TensorId write) {
  Kernel& kernel = program.kernels.emplace_back();
  for (const TensorId tensor : reads) kernel.shader.bindings.push_back({.tensor = tensor});
  kernel.shader.bindings.push_back({.tensor = write, .written = true});
  kernel.shader.bindings.push_back({.kind = Binding::Kind::reports, .written = true});
}

TEST(Schedule, IndependentKernelsShareALevel) {
  Program program;
  add(program, {0}, 1);
  add(program, {1}, 2);
  add(program, {0}, 3);
  add(program, {2, 3}, 4);
  const Schedule result = schedule(program, std::vector<int64_t>{0, 64, 64, 64, 0});
  EXPECT_THAT(result.levels, ElementsAre(ElementsAre(0, 2), ElementsAre(1), ElementsAre(3)));
  EXPECT_EQ(result.uses[3].first, 0);
  EXPECT_EQ(result.uses[3].last, 2);
}

TEST(Schedule, KeepsEveryHazardInOrder) {
  std::mt19937 random(0);
  constexpr int tensors = 40;
  Program program;
  const auto any = [&] { return int(random() % tensors); };
  for (int k = 0; k < 300; ++k) add(program, {any(), any()}, any());
  const Schedule result = schedule(program, std::vector<int64_t>(tensors, 1 << 20));
  EXPECT_LT(result.levels.size(), 150);

  std::vector<int> level_of(program.kernels.size(), -1);
  for (int level = 0; level < std::ssize(result.levels); ++level) {
    for (const int kernel : result.levels[level]) level_of[kernel] = level;
  }
  for (size_t late = 0; late < level_of.size(); ++late) {
    for (const Binding& a : program.kernels[late].shader.bindings) {
      if (a.tensor < 0) continue;
      ASSERT_LE(result.uses[a.tensor].first, level_of[late]);
      ASSERT_GE(result.uses[a.tensor].last, level_of[late]);
      for (size_t early = 0; early < late; ++early) {
        for (const Binding& b : program.kernels[early].shader.bindings) {
          const bool hazard = a.tensor == b.tensor && (a.written || b.written);
          ASSERT_TRUE(!hazard || level_of[early] < level_of[late]);
        }
      }
    }
  }
}

TEST(Schedule, DoesNotTradeMuchMemoryForBarriers) {
  // Each step makes a large tensor from the input alone, so all could be made at the start.
  constexpr int64_t large = 1 << 20;
  Program program;
  std::vector<int64_t> bytes{0};
  for (int step = 0; step < 20; ++step) {
    add(program, {0}, 2 * step + 1);
    add(program, {2 * step, 2 * step + 1}, 2 * step + 2);
    bytes.insert(bytes.end(), {large, 256});
  }
  const Schedule result = schedule(program, bytes);
  std::vector<Lifetime> lifetimes;
  for (size_t t = 0; t < bytes.size(); ++t) {
    lifetimes.push_back({bytes[t], result.uses[t].first, result.uses[t].last});
  }
  EXPECT_LT(live_peak(lifetimes), 2 * large);
}

}  // namespace
}  // namespace pumice::passes
