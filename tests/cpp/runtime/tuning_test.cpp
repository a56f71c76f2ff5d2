// Tuning on a device whose clock is mocked, so that it is known which candidate should win.

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <random>

#include "faulty_vulkan.hpp"
#include "platform/file.hpp"
#include "runtime/call/method.hpp"

namespace pumice {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr int64_t rows = 400;
constexpr int64_t columns = 128;

void set_cache_variable(const std::string& folder) {
#if defined(_WIN32)
  _putenv_s("PUMICE_CACHE_DIR", folder.c_str());
#else
  setenv("PUMICE_CACHE_DIR", folder.c_str(), 1);
#endif
}

/// A softmax, whose candidates differ in how many rows a workgroup takes.
Graph softmax_graph() {
  const Shape shape{rows, columns};
  Graph graph;
  const NodeId x = graph.add({.kind = Kind::input, .shape = shape});
  const NodeId y = graph.add({.kind = Kind::row,
                              .shape = shape,
                              .operands = {{Role::element, graph.load(x, variables(shape))}},
                              .body = Term::result(DType::float32),
                              .axes = {1}});
  graph.inputs = {{{.name = "x", .shape = shape}, x}};
  graph.outputs = {{{.name = "y", .shape = shape}, y}};
  return graph;
}

/// On this device, work takes less time the fewer workgroups its last dispatch has.
class Tuner : public testing::Test {
 protected:
  Tuner() {
    const char* before = std::getenv("PUMICE_CACHE_DIR");
    cache_before_ = before != nullptr ? before : "";
    forget();
    set_cache_variable(platform::to_string(cache_));
  }

  ~Tuner() override {
    set_cache_variable(cache_before_);
    fs::remove_all(cache_);
    internal::set_interrupt_check(nullptr);
  }

  void forget() const { fs::remove_all(cache_ / "tuning"); }

  /// Loads the softmax, checks its result, and gives the workgroups of its kernel.
  int64_t groups_after_load(const Options& options, bool scrambled = false) {
    const auto device = runtime::OpenDevice::get(Device::select().index, Limits::device);
    Target target = device->capabilities().target;
    target.scrambles_estimates = scrambled;
    timings = 0;
    runtime::Method method(device, softmax_graph(), options, target);
    report = method.tuning_report();
    const Tensor even = method.run({Tensor(DType::float32, {rows, columns})}).at(0);
    EXPECT_THAT(std::span(static_cast<const float*>(even.data()), rows * columns),
                testing::Each(testing::FloatEq(1.0F / columns)));
    return submitted_.back();
  }

  /// A timed dispatch of so many workgroups leaves out the last one.
  int64_t broken_groups = 0;
  bool is_fast_only_when_repeated = false;
  int timings = 0;
  internal::TuningReport report;

 private:
  fs::path cache_ =
      fs::temp_directory_path() / ("pumice-tuning-" + std::to_string(std::random_device()()));
  std::string cache_before_;
  /// The workgroups of each dispatch.
  std::map<VkCommandBuffer, std::vector<uint32_t>> recorded_;
  std::vector<uint32_t> submitted_;
  bool is_timed_ = false;

  faulty_vulkan::Override<PFN_vkBeginCommandBuffer> begin_{
      "vkBeginCommandBuffer", [this](auto real, auto commands, auto* info) {
        recorded_.erase(commands);
        is_timed_ = false;
        return real(commands, info);
      }};
  faulty_vulkan::Override<PFN_vkCmdWriteTimestamp> timestamp_{"vkCmdWriteTimestamp",
                                                              [this](auto real, auto... arguments) {
                                                                is_timed_ = true;
                                                                real(arguments...);
                                                              }};
  faulty_vulkan::Override<PFN_vkCmdDispatch> dispatch_{
      "vkCmdDispatch", [this](auto real, auto commands, uint32_t x, uint32_t y, uint32_t z) {
        recorded_[commands].push_back(x);
        real(commands, is_timed_ && x == broken_groups ? x - 1 : x, y, z);
      }};
  faulty_vulkan::Override<PFN_vkQueueSubmit> submit_{
      "vkQueueSubmit", [this](auto real, auto queue, uint32_t count, auto* submits, auto fence) {
        submitted_ = recorded_[submits->pCommandBuffers[0]];
        return real(queue, count, submits, fence);
      }};
  faulty_vulkan::Override<PFN_vkGetQueryPoolResults> clock_{
      "vkGetQueryPoolResults", [this](auto, auto, auto, auto, auto, auto, void* data, auto...) {
        ++timings;
        static_cast<uint64_t*>(data)[0] = 0;
        const bool is_slow = is_fast_only_when_repeated && submitted_.size() == 1;
        static_cast<uint64_t*>(data)[1] =
            is_slow ? 100'000 / submitted_.back() : 100 * submitted_.back();
        return VK_SUCCESS;
      }};
};

TEST_F(Tuner, LaterLoadsTakeTheWinnerAndTimeNothing) {
  const int64_t by_default = groups_after_load({});
  EXPECT_EQ(timings, 0);
  const int64_t tuned = groups_after_load({.tune = true});
  EXPECT_LT(tuned, by_default);
  EXPECT_EQ(report.untried, 0);
  EXPECT_EQ(groups_after_load({}), tuned);
  EXPECT_EQ(timings, 0);
  // Nothing is left to try.
  EXPECT_EQ(groups_after_load({.tune = true}), tuned);
  EXPECT_EQ(timings, 0);
  forget();
  EXPECT_EQ(groups_after_load({}), by_default);
}

TEST_F(Tuner, FindsTheSameWinnerWhenTheEstimatesAreScrambled) {
  EXPECT_EQ(groups_after_load({.tune = true}, true), groups_after_load({.tune = true}));
}

TEST_F(Tuner, LeavesOutACandidateWithAWrongResult) {
  broken_groups = groups_after_load({.tune = true});
  forget();
  std::string warning;
  const auto note = [&](const std::string& text) { warning = text; };
  EXPECT_GT(groups_after_load({.tune = true, .on_warning = note}), broken_groups);
  EXPECT_THAT(warning, HasSubstr("differs from the default's"));
}

TEST_F(Tuner, KeepsToItsBudgetAndGoesOnLater) {
  const int64_t by_default = groups_after_load({.tune = true, .tune_seconds = 1e-9});
  EXPECT_EQ(timings, 0);
  EXPECT_GT(report.untried, 0);
  EXPECT_LT(groups_after_load({.tune = true}), by_default);
}

TEST_F(Tuner, AnInterruptionKeepsWhatWasFound) {
  const int64_t by_default = groups_after_load({});
  // The storage is tuned first, and the kernel's winner makes the file longer.
  internal::set_interrupt_check([] {
    std::error_code absent;
    const fs::directory_iterator file(fs::path(std::getenv("PUMICE_CACHE_DIR")) / "tuning", absent);
    return file != fs::directory_iterator() && file->file_size() > 80;
  });
  EXPECT_THAT([&] { groups_after_load({.tune = true}); },
              testing::ThrowsMessage<Error>(HasSubstr("interrupted")));
  internal::set_interrupt_check(nullptr);
  EXPECT_LT(groups_after_load({}), by_default);
}

TEST_F(Tuner, WinnersThatMakeTheWholeNoFasterAreDropped) {
  const int64_t by_default = groups_after_load({});
  // A race repeats its kernel, and a whole call has it once.
  is_fast_only_when_repeated = true;
  EXPECT_EQ(groups_after_load({.tune = true}), by_default);
  EXPECT_EQ(groups_after_load({}), by_default);
  forget();
  is_fast_only_when_repeated = false;
  groups_after_load({.tune = true});
  ASSERT_EQ(report.sizes.size(), 1);
  EXPECT_LT(report.sizes[0].microseconds, report.sizes[0].microseconds_before);
}

}  // namespace
}  // namespace pumice
