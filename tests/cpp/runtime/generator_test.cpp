// The token loop through the C++ API, and when the device fails under it.

#include "pumice/generator.hpp"

#include <gmock/gmock.h>

#include "faulty_vulkan.hpp"
#include "platform/file.hpp"
#include "pumice/error.hpp"
#include "runtime/generation/stop_strings.hpp"

namespace pumice {
namespace {

constexpr const char* language_model_file = PUMICE_TEST_DATA "/llm_1_fp32.pt2";

std::vector<int64_t> tokens_of(Generation generation) {
  std::vector<int64_t> tokens;
  while (const std::optional<int64_t> token = generation.next_token()) tokens.push_back(*token);
  return tokens;
}

TEST(Generator, AGenerationOutlivesItsGeneratorAndTheFileInMemory) {
  const auto expected = tokens_of(Generator::load(language_model_file).generate({1, 2, 3}));
  ASSERT_EQ(expected.size(), 14);
  const Generation generation =
      Generator::load(platform::map_file(language_model_file).span).generate({1, 2, 3});
  EXPECT_EQ(tokens_of(generation), expected);
  EXPECT_EQ(generation.stop_reason(), StopReason::length);
}

TEST(Generator, AnAnswerThatEndsEarlyKeepsNothingOfADroppedModel) {
  const auto answer = [](const GenerationOptions& options) {
    return tokens_of(Generator::load(language_model_file).generate({1, 2, 3}, options));
  };
  const std::vector<int64_t> whole = answer({});
  const auto before = faulty_vulkan::live_objects();
  EXPECT_LT(answer({.stop_ids = std::vector{whole.at(4)}}).size(), 5);
  EXPECT_EQ(faulty_vulkan::live_objects(), before);
}

TEST(Generator, ReadingOnAfterAFailedSubmissionGivesTheSameTokens) {
  const Generator generator = Generator::load(language_model_file);
  const GenerationOptions options{
      .max_new_tokens = 6, .temperature = 2, .repetition_penalty = 3, .seed = 1};
  const std::vector<int64_t> expected = tokens_of(generator.generate({1, 2, 3}, options));
  for (int skip = 0; skip < 8; ++skip) {
    SCOPED_TRACE(skip);
    Generation generation = generator.generate({1, 2, 3}, options);
    faulty_vulkan::arm("vkQueueSubmit", faulty_vulkan::Fault::out_of_memory, skip);
    std::vector<int64_t> tokens;
    int failures = 0;
    while (generation.stop_reason() == StopReason::none && failures < 2) {
      try {
        tokens.push_back(generation.next_token().value());
      } catch (const DeviceError&) {
        ++failures;
      }
    }
    EXPECT_TRUE(faulty_vulkan::disarm());
    EXPECT_EQ(failures, 1);
    EXPECT_EQ(tokens, expected);
  }
}

TEST(Generator, ASettingOutOfRangeChangesNothing) {
  GenerationOptions options;
  options.set("top_p", "0.5");
  for (const char* value : {"1.5", "nan", "", "0,5"}) {
    EXPECT_THROW(options.set("top_p", value), InputError) << value;
  }
  EXPECT_THROW(options.set("top-p", "0.5"), InputError);
  EXPECT_EQ(options.top_p, 0.5);
}

TEST(StopStrings, HoldsBackOnlyWhatMayBecomeOne) {
  llm::StopStrings stops({"aab", "é!"});
  EXPECT_EQ(stops.push("xaa"), "x");
  EXPECT_EQ(stops.push("a"), "a");
  EXPECT_EQ(stops.push("é"), "aa");
  EXPECT_EQ(stops.push("è"), "éè");
  EXPECT_FALSE(stops.found());
  EXPECT_EQ(stops.push("1é!2aab"), "1");
  EXPECT_TRUE(stops.found());
  EXPECT_EQ(stops.push("more") + stops.finish(), "");
}

}  // namespace
}  // namespace pumice
