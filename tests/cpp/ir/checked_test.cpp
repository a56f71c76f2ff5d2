#include "ir/symbolic/checked.hpp"

#include <gtest/gtest.h>

namespace pumice {
namespace {

TEST(CheckedArithmetic, SumsUpToBothEnds) {
  EXPECT_EQ(exact_sum(INT64_MAX - 1, 1), INT64_MAX);
  EXPECT_EQ(exact_sum(INT64_MIN + 1, -1), INT64_MIN);
  EXPECT_EQ(exact_sum(INT64_MIN, INT64_MAX), -1);
  EXPECT_EQ(exact_sum(INT64_MIN, 0), INT64_MIN);
  EXPECT_EQ(exact_sum(INT64_MAX, 1), std::nullopt);
  EXPECT_EQ(exact_sum(-1, INT64_MIN), std::nullopt);
}

TEST(CheckedArithmetic, ProductsUpToBothEnds) {
  constexpr int64_t root = 3'037'000'499;
  EXPECT_EQ(exact_product(root, -root), -root * root);
  EXPECT_EQ(exact_product(int64_t{1} << 32, -(int64_t{1} << 31)), INT64_MIN);
  EXPECT_EQ(exact_product(INT64_MIN, 1), INT64_MIN);
  EXPECT_EQ(exact_product(INT64_MIN, 0), 0);
  EXPECT_EQ(exact_product(0, INT64_MAX), 0);
  EXPECT_EQ(exact_product(-1, INT64_MAX), -INT64_MAX);
  EXPECT_EQ(exact_product(root + 1, root + 1), std::nullopt);
  EXPECT_EQ(exact_product(-root - 1, root + 1), std::nullopt);
  EXPECT_EQ(exact_product(int64_t{1} << 32, int64_t{1} << 31), std::nullopt);
  EXPECT_EQ(exact_product(INT64_MIN, -1), std::nullopt);
  EXPECT_EQ(exact_product(-1, INT64_MIN), std::nullopt);
}

}  // namespace
}  // namespace pumice
