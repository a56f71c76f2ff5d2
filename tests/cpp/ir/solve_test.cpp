// Finding sizes that meet conditions, which is how every shape class is reached.

#include "ir/symbolic/solve.hpp"

#include <gmock/gmock.h>

#include <random>

namespace pumice {
namespace {

bool meets(const std::vector<Expr>& conditions, const std::vector<int64_t>& values) {
  return std::ranges::all_of(conditions, [&](const Expr& one) { return one.evaluate(values); });
}

TEST(Solve, AgreesWithTryingEveryValue) {
  const std::vector<Range> ranges = {{0, 20}, {-3, 33}};
  const Expr a = Expr::symbol(0, "a", ranges[0]);
  const Expr b = Expr::symbol(1, "b", ranges[1]);
  const std::vector<Expr> sizes = {a,
                                   b,
                                   a * b,
                                   round_up(a * b, 32),
                                   a % 4 + b,
                                   b / (a + 1),
                                   min(a, b) - a * 2,
                                   max(a * a, b) % 7,
                                   b % a,
                                   floor(Real::of(a) * Real::of(1.5))};
  std::mt19937 random(1);
  int solved = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::vector<Expr> conditions;
    for (int i = 0; i < 4; ++i) {
      const Expr& size = sizes[random() % sizes.size()];
      const Expr below = less_equal(size, int64_t(random() % 30));
      conditions.push_back(random() % 2 == 0 ? below : negate(below));
    }
    bool possible = false;
    for (int64_t x = ranges[0].min; x <= ranges[0].max; ++x) {
      for (int64_t y = ranges[1].min; y <= ranges[1].max; ++y) {
        possible = possible || meets(conditions, {x, y});
      }
    }
    const auto values = solve(conditions, ranges);
    ASSERT_EQ(values.has_value(), possible) << trial;
    if (!values) continue;
    EXPECT_TRUE(meets(conditions, *values)) << trial;
    ++solved;
  }
  EXPECT_THAT(solved, testing::AllOf(testing::Gt(40), testing::Lt(360)));
}

TEST(Solve, FindsANarrowBandAmongVastSizes) {
  const std::vector<Range> ranges(3, {0, INT32_MAX});
  Expr product = 1;
  for (int id = 0; id < 3; ++id) product = product * Expr::symbol(id, "s", ranges[id]);
  const std::vector<Expr> band = {less(1 << 20, product), less_equal(product, (1 << 20) + 4096)};
  const auto values = solve(band, ranges);
  ASSERT_TRUE(values);
  EXPECT_TRUE(meets(band, *values));
  EXPECT_FALSE(solve({less(512, product), less_equal(product, 1)}, ranges));
}

}  // namespace
}  // namespace pumice
