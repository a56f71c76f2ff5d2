// Many threads on one device, through the public API alone.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <thread>

#include "pumice/generator.hpp"
#include "pumice/pumice.hpp"

namespace pumice {
namespace {

constexpr int thread_count = 4;

void on_many_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int i = 0; i < thread_count; ++i) threads.emplace_back(work, i);
}

Tensor filled(const std::vector<int64_t>& shape, float value) {
  Tensor tensor(DType::float32, shape);
  std::fill_n(static_cast<float*>(tensor.mutable_data()), tensor.elements(), value);
  return tensor;
}

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor host = tensor.to_host();
  const auto* first = static_cast<const float*>(host.data());
  return {first, first + host.elements()};
}

Model load_mixed() { return Model::load(PUMICE_TEST_DATA "/mixed.pte"); }

std::vector<float> run_mixed(const Model& model, int batch, bool resident) {
  std::vector<Tensor> inputs{filled({batch, 3, 4}, float(batch)), filled({batch, 2}, 0.5F)};
  if (resident) inputs[0] = inputs[0].to(model.device());
  return values_of(model.run(inputs).at(0));
}

TEST(Threads, LoadAndRunModelsOfTheirOwn) {
  std::vector<std::vector<float>> results(thread_count);
  on_many_threads([&](int thread) {
    for (int round = 0; round < 2; ++round) results[thread] = run_mixed(load_mixed(), 3, round > 0);
  });
  EXPECT_EQ(std::ranges::count(results, run_mixed(load_mixed(), 3, false)), thread_count);
}

TEST(Threads, ShareOneModelAtChangingSizes) {
  const Model reference = load_mixed();
  std::vector<std::vector<float>> expected;
  for (int batch = 1; batch <= 7; ++batch) expected.push_back(run_mixed(reference, batch, false));
  const Model model = load_mixed();
  on_many_threads([&](int thread) {
    for (int round = 0; round < 25; ++round) {
      const int batch = 1 + (thread + round) % 7;
      EXPECT_EQ(run_mixed(model, batch, round % 3 == 0), expected[batch - 1]);
      EXPECT_THROW(run_mixed(model, 8, false), InputError);
      EXPECT_GT(model.stats().dispatches, 0);
      EXPECT_FALSE(model.describe().empty());
    }
  });
}

TEST(Threads, ShareAGeneratorAndCancelEachOther) {
  const Generator generator = Generator::load(PUMICE_TEST_DATA "/llm_1_fp32.pt2");
  Generation alone = generator.generate({1, 2});
  std::vector<int64_t> expected;
  while (const auto token = alone.next_token()) expected.push_back(*token);
  std::vector<Generation> all;
  for (int i = 0; i < thread_count; ++i) all.push_back(generator.generate({1, 2}));
  on_many_threads([&](int thread) {
    try {
      for (size_t i = 0; const auto token = all[thread].next_token(); ++i) {
        EXPECT_EQ(*token, expected.at(i));
      }
    } catch (const InputError& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("a later generate()"));
    }
    all[(thread + 1) % thread_count].cancel();
  });
}

/// Its total starts at 1 and grows by 6 with each call, and this is half that plus 3.
float step_counter(const Model& model) {
  const int64_t count = 3;
  const bool flag = true;
  const std::vector<Tensor> inputs{filled({6, 4}, 1), Tensor::borrow(DType::int64, {}, &count),
                                   Tensor::borrow(DType::boolean, {}, &flag)};
  return values_of(model.run(inputs).at(0)).at(0);
}

TEST(Threads, LoseNoStepOfAModelWithState) {
  const Model model = Model::load(PUMICE_TEST_DATA "/counter.pt2");
  on_many_threads([&](int) {
    for (int round = 0; round < 10; ++round) step_counter(model);
  });
  EXPECT_EQ(step_counter(model), (1 + 6 * (10 * thread_count + 1)) / 2.0 + 3);
}

TEST(Threads, ResetAndReadAModelThatIsBeingCalled) {
  const Model model = Model::load(PUMICE_TEST_DATA "/counter.pt2");
  on_many_threads([&](int thread) {
    for (int round = 0; round < 10; ++round) {
      if (thread == 0) model.reset();
      // Only whole steps are ever seen.
      EXPECT_EQ(std::fmod(step_counter(model) - 3.5F, 3.0F), 0);
    }
  });
}

TEST(Threads, OpenDevicesWithDifferentLimits) {
  const std::vector<float> expected = run_mixed(load_mixed(), 3, false);
  on_many_threads([&](int thread) {
    const Limits limits = thread % 2 == 0 ? Limits::minimum : Limits::device;
    const Model model = Model::load(PUMICE_TEST_DATA "/mixed.pte", {.limits = limits});
    const std::vector<float> values = run_mixed(model, 3, true);
    ASSERT_EQ(values.size(), expected.size());
    for (size_t i = 0; i < values.size(); ++i) EXPECT_NEAR(values[i], expected[i], 1e-5);
  });
}

}  // namespace
}  // namespace pumice
