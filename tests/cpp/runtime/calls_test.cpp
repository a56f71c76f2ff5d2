// Calls in flight, and loading as an application does, through the public API alone.

#include <gmock/gmock.h>

#include <deque>
#include <fstream>
#include <thread>

#include "embedding_file.hpp"

namespace pumice::embedding {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// A decoder and a sampler, which hand each other their outputs on the device.
struct TokenLoop {
  explicit TokenLoop(const Options& options)
      : step(method("step", options)),
        pick(method("pick", options)),
        token(id(1).to(step.device())),
        logits(full({1, 16}, 0).to(step.device())) {}

  void submit(int64_t position, float gain) {
    calls.push_back(step.submit({token, id(position % 2), full({1}, gain)}, {logits}));
    calls.push_back(pick.submit({logits}, {token}));
  }

  void run(int64_t position, float gain) {
    logits = step.run({token, id(position % 2), full({1}, gain)}).at(0);
    token = pick.run({logits}).at(0);
  }

  Model step;
  Model pick;
  Tensor token;
  Tensor logits;
  std::deque<Call> calls;
};

void expect_same_end(const TokenLoop& loop, const TokenLoop& reference) {
  EXPECT_EQ(floats(loop.logits), floats(reference.logits));
  for (const auto& [name, expected] : reference.step.state()) {
    EXPECT_TRUE(floats(loop.step.state().at(name)) == floats(expected)) << name;
  }
}

TEST(Submit, ATokenLoopHealsAnOverflowUnderTheCallsBehindIt) {
  for (const int overflow_at : {-1, 0, 2, 5}) {
    SCOPED_TRACE(overflow_at);
    int warnings = 0;
    TokenLoop loop({.precision = Precision::fp16, .on_warning = [&](auto&) { ++warnings; }});
    TokenLoop reference({});
    for (int i = 0; i < 6; ++i) loop.submit(i, i == overflow_at ? large_gain : 1);
    for (const Call& call : loop.calls) call.result();
    for (int i = 0; i < 6; ++i) reference.run(i, i == overflow_at ? large_gain : 1);
    expect_same_end(loop, reference);
    EXPECT_EQ(warnings, overflow_at >= 0 ? 1 : 0);
  }
}

TEST(Submit, AnErrorComesWithItsOwnCallAndLeavesTheState) {
  const Model model = method("step");
  const Model reference = model.clone();
  const auto inputs = [](int64_t token) { return std::vector{id(token), id(0), full({1}, 1)}; };
  const Call before = model.submit(inputs(1));
  const Call bad_index = model.submit(inputs(8));
  const Call between = model.submit(inputs(2));
  const Call bad_shape = model.submit({id(1)});
  const Call after = model.submit(inputs(3));
  after.result();
  EXPECT_TRUE(before.done() && bad_index.done());
  EXPECT_THROW(bad_index.result(), InputError);
  EXPECT_THROW(bad_index.result(), InputError);
  EXPECT_THAT([&] { bad_shape.result(); }, ThrowsMessage<InputError>(HasSubstr("takes 3")));
  for (const auto& [call, token] : {std::pair(before, 1), {between, 2}, {after, 3}}) {
    EXPECT_EQ(floats(call.result().at(0)), floats(reference.run(inputs(token)).at(0)));
  }
}

TEST(Submit, ACallThatReadsTheOutputOfAFailedOneFailsAndChangesNothing) {
  TokenLoop loop({});
  loop.token = id(8).to(loop.step.device());
  for (int i = 0; i < 2; ++i) loop.submit(i, 1);
  EXPECT_THAT([&] { loop.token.to_host(); }, ThrowsMessage<InputError>(HasSubstr("that failed")));
  EXPECT_THROW(loop.calls[0].result(), InputError);
  for (int i = 1; i < 4; ++i) {
    EXPECT_THAT([&] { loop.calls[i].result(); },
                ThrowsMessage<InputError>(HasSubstr("that failed")));
  }
  EXPECT_THAT(floats(loop.step.state().at("total")), Each(0));

  TokenLoop reference({});
  loop.pick.submit({full({1, 16}, 0.25)}, {loop.token});
  for (int i = 0; i < 2; ++i) loop.submit(i, 1);
  for (int i = 0; i < 2; ++i) reference.run(i, 1);
  expect_same_end(loop, reference);
}

TEST(Submit, EachCallHasItsOwnSizesAndItsOwnCopyOfTheInputs) {
  // Without shared memory, the larger ones go through staging buffers and transfers of their own.
  for (const Limits limits : {Limits::device, Limits::minimum}) {
    const Model model = method("scale", {.precision = Precision::fp16, .limits = limits});
    const std::vector<int64_t> all_rows{3, 20'000, 2, 20'000, 20'001, 5, 20'000};
    std::vector<float> values(16 * 20'001);
    std::vector<Call> calls;
    for (size_t i = 0; i < all_rows.size(); ++i) {
      std::ranges::fill(values, float(i + 2));
      const Tensor x = Tensor::borrow(DType::float32, {all_rows[i], 16}, values.data());
      calls.push_back(model.submit({x, full({1}, i == 3 || i == 4 ? large_gain : 1)}));
    }
    for (size_t i = 0; i < all_rows.size(); ++i) {
      const std::vector<float> result = floats(calls[i].result().at(0));
      EXPECT_EQ(std::ranges::count(result, float(i + 2)), 16 * all_rows[i]) << i;
    }
  }
}

TEST(Submit, WritesIntoTheCallersMemoryUnlessTheCallIsDropped) {
  const Model model = method("scale");
  const Tensor one = full({1}, 1);
  std::vector<float> first(32), second(32), dropped(32);
  const auto in = [](std::vector<float>& memory) {
    return Tensor::wrap(DType::float32, {2, 16}, memory.data());
  };
  model.submit({full({2, 16}, 5), one}, {in(dropped)});
  const Call earlier = model.submit({full({2, 16}, 3), one}, {in(first)});
  EXPECT_EQ(model.submit({in(first), one}, {in(second)}).result().at(0).data(), second.data());
  EXPECT_THAT(second, Each(3));
  EXPECT_THAT(dropped, Each(0));
}

TEST(Submit, RefusesOutputsThatDoNotFitAndLeavesThemAlone) {
  const Model model = method("scale");
  const Tensor x = full({2, 16}, 3).to(model.device());
  const std::array<float, 32> fixed{};
  const std::pair<std::vector<Tensor>, const char*> cases[] = {
      {{full({3, 16}, 0)}, "gives [2, 16]"},
      {{Tensor(DType::float16, {2, 16})}, "gives float32"},
      {{Tensor::borrow(DType::float32, {2, 16}, fixed.data())}, "borrowed"},
      {{x}, "shares memory with an input"},
      {{x, x}, "the model has 1"}};
  for (const auto& [outputs, message] : cases) {
    const Call call = model.submit({x, full({1}, 1)}, outputs);
    EXPECT_THAT([&] { call.result(); }, ThrowsMessage<InputError>(HasSubstr(message)));
  }
  EXPECT_THAT(floats(x), Each(3));
}

TEST(Submit, HostStepsAndWritesToInputsSeeTheCallsBeforeThem) {
  const Model scale = method("scale", {.precision = Precision::fp16});
  const Model branch = method("branch");
  const Model bump = method("bump");
  const Tensor x = full({1, 16}, -1).to(scale.device());
  const Tensor y = full({1, 16}, 0).to(scale.device());
  scale.submit({full({1, 16}, 3), full({1}, large_gain)}, {x});
  branch.submit({x}, {y});
  EXPECT_THAT(floats(bump.submit({y}).result().at(0)), Each(14));
  EXPECT_THAT(floats(y), Each(7));
}

TEST(Submit, BoundsTheCallsInFlightAndOutlivesItsModel) {
  std::vector<float> memory(16);
  std::vector<Call> calls;
  {
    const Model model = method("scale");
    const std::vector inputs{full({1, 16}, 3), full({1}, 1)};
    calls.push_back(model.submit(inputs, {Tensor::wrap(DType::float32, {1, 16}, memory.data())}));
    for (int i = 0; i < 4; ++i) calls.push_back(model.submit(inputs));
    // The fifth had to settle the first.
    EXPECT_THAT(memory, Each(3));
  }
  while (!calls.back().done()) std::this_thread::yield();
  EXPECT_THAT(floats(calls.back().result().at(0)), Each(3));
}

TEST(Submit, ManyThreadsLoseNoStep) {
  const Model model = method("step", {.precision = Precision::fp16});
  const Model other = method("scale", {.precision = Precision::fp16});
  const auto work = [&](int thread) {
    std::vector<Call> calls;
    for (int i = 0; i < 10; ++i) {
      const std::vector inputs{id(1), id(0), full({1}, i == 4 + thread ? large_gain : 1)};
      calls.push_back(other.submit({full({1 + i, 16}, 2), inputs[2]}));
      if (thread == 0) model.run(inputs);
      if (thread > 0) model.submit(inputs).done();
      if (thread == 1) model.describe();
    }
    for (const Call& call : calls) EXPECT_THAT(floats(call.result().at(0)), Each(2));
  };
  {
    const std::jthread first(work, 0), second(work, 1), third(work, 2);
  }
  // Row 1 of the table starts with 1 and 2.
  EXPECT_EQ(floats(model.state().at("total")).at(1), 60);
}

std::string contents_of_file() {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

TEST(Loading, FromMemoryOfAnyAlignmentThatThenGoes) {
  std::string contents = " " + contents_of_file();
  const auto bytes = std::as_bytes(std::span(contents)).subspan(1);
  const Model model = Model::load(bytes, {.precision = Precision::fp16, .method = "scale"});
  EXPECT_THAT([&] { Model::load_methods(bytes.first(bytes.size() - 100)); },
              ThrowsMessage<FormatError>(HasSubstr("the model in memory: cut off")));
  std::ranges::fill(contents, 0);
  EXPECT_THAT(floats(model.run({full({2, 16}, 3), full({1}, large_gain)}).at(0)), Each(3));
}

TEST(Loading, ReportsProgressOnItsOwnThreadAndStopsAtAnyReport) {
  std::map<std::string, int64_t> left;
  int reports = 0;
  int limit = INT32_MAX;
  const auto thread = std::this_thread::get_id();
  const Options options{.on_progress = [&](std::string_view stage, int64_t done, int64_t total) {
    EXPECT_EQ(std::this_thread::get_id(), thread);
    left[std::string(stage)] = total - done;
    return ++reports <= limit;
  }};
  {
    const Model model = method("scale", options);
    const int during_load = reports;
    model.run({full({1, 16}, 1), full({1}, 1)});
    EXPECT_EQ(reports, during_load);
  }
  EXPECT_THAT(left, Each(testing::Pair(testing::_, 0)));
  EXPECT_TRUE(left.contains("reading the model") && left.contains("loading weights"));
  for (const int stop : {0, 2, 4}) {
    reports = 0;
    limit = stop;
    EXPECT_THROW(method("scale", options), CancelledError);
    EXPECT_EQ(reports, stop + 1);
  }
}

}  // namespace
}  // namespace pumice::embedding
