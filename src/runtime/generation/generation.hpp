#pragma once

#include <mutex>

#include "runtime/generation/sampler.hpp"
#include "runtime/generation/stop_strings.hpp"
#include "text/text.hpp"

namespace pumice::llm {

/// What the generations of one Generator share.
struct Engine {
  Engine(formats::LanguageModel file, Model step, std::optional<Model> encode,
         Sampler::Loader load);

  /// Throws if the file or the build has none.
  const text::Tokenizer& tokenizer() const;

  const formats::LanguageModel description;
  /// Guards the next three, and each generation.
  std::timed_mutex mutex;
  Decoder decoder;
  Sampler sampler;
  /// How many generations have begun. The cache is the last one's.
  uint64_t generations = 0;

 private:
  /// Programs that only pass ids never wait for it to be read.
  mutable std::mutex tokenizer_mutex_;
  mutable std::unique_ptr<text::Tokenizer> tokenizer_;
};

/// The loop from a prompt to an answer. After an error, reading on tries again.
class Loop {
 public:
  /// With `is_turn`, the answer's text stands alone, and does not continue the prompt's.
  Loop(std::shared_ptr<Engine> engine, Prompt prompt, GenerationOptions settings, bool is_turn);

  std::optional<int64_t> next_token();
  std::optional<std::string> next_text();
  void cancel() noexcept { cancelled_ = true; }
  StopReason stop_reason() const;

 private:
  int64_t answered() const { return sequence_.size() - sequence_.prompt_size; }
  std::optional<int64_t> advance();
  std::optional<int64_t> draw();
  void take_cache();
  void decode_answer();

  std::shared_ptr<Engine> engine_;
  GenerationOptions settings_;
  NamedTensors inputs_;
  Sequence sequence_;
  bool is_turn_;
  /// The longest answer.
  int64_t limit_;

  /// Among the engine's generations, from 1.
  uint64_t number_ = 0;
  /// Of the token after `sequence_`.
  std::optional<Draw> draw_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<StopReason> reason_ = StopReason::none;

  std::unique_ptr<text::Stream> stream_;
  /// How many tokens of the answer `stream_` has had, and whether it knows that they are all.
  int64_t decoded_ = 0;
  bool text_is_complete_ = false;
  StopStrings stop_strings_;
  std::string unread_text_;
};

}  // namespace pumice::llm
