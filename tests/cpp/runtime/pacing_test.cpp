// Long work is cut into submissions, whatever calls came before.

#include <gmock/gmock.h>

#include "faulty_vulkan.hpp"
#include "runtime/call/method.hpp"

namespace pumice {
namespace {

constexpr int64_t side = 512;

/// y[i, j] = n * x[i] * x[j], as a sum of n products. Like a decoder's position, n changes the
/// work and no tensor's size.
Graph repeated_product() {
  Graph graph{.symbols = {{"n", {1100, 4096}, 1100}}};
  const Expr n = Expr::symbol(0, "n", graph.symbols[0].range);
  const NodeId x = graph.add({.kind = Kind::input, .shape = {side, 4096}});
  const NodeId count = graph.add({.kind = Kind::input, .dtype = DType::int32});
  const Index at = variables({side, side, n});
  const NodeId y = graph.add({.kind = Kind::matmul,
                              .shape = {side, side},
                              .inner = {n},
                              .operands = {{Role::lhs, graph.load(x, {at[0], at[2]})},
                                           {Role::rhs, graph.load(x, {at[1], at[2]})}},
                              .body = Term::result(DType::float32)});
  graph.inputs = {{{.name = "x", .shape = {side, 4096}}, x},
                  {{.name = "n", .dtype = DType::int32, .value = n}, count}};
  graph.outputs = {{{.name = "y", .shape = {side, side}}, y}};
  return graph;
}

/// Checks the result too.
int submissions_for(runtime::Method& method, int32_t n) {
  const auto value_of = [](int64_t row) { return float(row % 7); };
  Tensor x(DType::float32, {side, 4096});
  auto* rows = static_cast<float*>(x.mutable_data());
  for (int64_t i = 0; i < x.elements(); ++i) rows[i] = value_of(i / 4096);
  faulty_vulkan::take_calls();
  const Tensor y = method.run({x, Tensor::borrow(DType::int32, {}, &n)}).at(0);
  int64_t wrong = 0;
  for (int64_t i = 0; i < y.elements(); ++i) {
    const float expected = float(n) * value_of(i / side) * value_of(i % side);
    wrong += static_cast<const float*>(y.data())[i] == expected ? 0 : 1;
  }
  EXPECT_EQ(wrong, 0) << "with n = " << n;
  return faulty_vulkan::take_calls()["vkQueueSubmit"];
}

TEST(Pacing, OneLongKernelIsSplitAndAnEarlierCallChangesNothing) {
  const auto device = runtime::OpenDevice::get(Device::select().index, Limits::device);
  // A GPU's budget is larger than this test's work.
  if (!device->capabilities().target.software) GTEST_SKIP();
  runtime::Method fresh(device, repeated_product(), {}, device->capabilities().target);
  const int long_call = submissions_for(fresh, 3700);
  EXPECT_GE(long_call, 4);

  runtime::Method used(device, repeated_product(), {}, device->capabilities().target);
  EXPECT_EQ(submissions_for(used, 1100), 1);
  EXPECT_EQ(submissions_for(used, 1101), 1);
  EXPECT_EQ(used.stats().recordings, 1);
  EXPECT_EQ(submissions_for(used, 3700), long_call);
  EXPECT_EQ(submissions_for(used, 1100), 1);
}

TEST(Pacing, ManyShortKernelsAreCutAgainWhenTheyGrow) {
  const Expr n = Expr::symbol(0, "n", {0, 1 << 20});
  Program program;
  program.kernels.assign(8, {.groups = 1, .flops = n * 10'000'000});
  const std::vector order{0, 1, 2, 3, 4, 5, 6, 7};
  // 32 GFLOP to a submission.
  runtime::Pacer pacer(Target{}, program, order);
  const auto cuts_again = [&](int64_t value) { return pacer.set_symbols(std::array{value}); };
  EXPECT_FALSE(cuts_again(1));
  EXPECT_FALSE(cuts_again(400));
  EXPECT_TRUE(cuts_again(3000));
  EXPECT_FALSE(cuts_again(3001));
  EXPECT_FALSE(cuts_again(1));
}

}  // namespace
}  // namespace pumice
