#pragma once

#include <atomic>
#include <optional>

#include "runtime/generation/cache_contents.hpp"
#include "runtime/generation/prompt.hpp"

namespace pumice::llm {

/// A step, which may be in flight, and its outputs on the device.
struct Prediction {
  Call call;
  Tensor likeliest;
  /// [1, vocabulary], or empty if they were not asked for.
  Tensor logits;
};

/// A file's methods, and what their state holds.
class Decoder {
 public:
  /// Throws FormatError unless `step` has the inputs and outputs of one.
  Decoder(const formats::LanguageModel& description, Model step, std::optional<Model> encode);

  const Model& step() const { return step_; }
  const std::optional<Model>& encode() const { return encode_; }
  int64_t logit_width() const { return step_.outputs()[1].shape[1].min; }

  /// Brings the cache to hold `sequence` after `inputs`, keeping what it can, and predicts the next
  /// token. Gives nothing if it was `cancelled` first.
  std::optional<Prediction> read(const Sequence& sequence, const NamedTensors& inputs,
                                 bool with_logits, const std::atomic<bool>& cancelled);

  /// Queues the step for the token after `sequence`, which only the device knows yet. Gives nothing
  /// if that token needs a `read`.
  std::optional<Prediction> queue(const Sequence& sequence, const Tensor& token, bool with_logits);
  /// Says which token that was.
  void name_queued(int64_t token) { contents_.end_call({&token, 1}); }

  /// Whether the caller has used the step's model since the Decoder did.
  bool is_disturbed() const;
  /// After a failure of the device.
  void distrust_state() { state_is_known_ = false; }
  /// How many tokens have gone through the step so far.
  int64_t tokens_read() const { return tokens_read_; }

 private:
  /// Where a step's outputs go.
  struct Outputs {
    Tensor likeliest;
    Tensor logits;
  };

  Outputs make_outputs(int64_t rows) const;
  void settle();
  void take_inputs(const NamedTensors& inputs);
  void forget();
  Prediction submit(const Tensor& tokens, int64_t position, const Outputs& outputs);

  const formats::LanguageModel& description_;
  Model step_;
  std::optional<Model> encode_;
  Outputs without_logits_;
  Outputs with_logits_;
  Outputs for_prompt_;

  CacheContents contents_;
  /// `contents_` counts on this call to succeed.
  std::optional<Call> last_call_;
  /// What `encode` was last given.
  NamedTensors encoded_;
  bool state_is_known_ = true;
  uint64_t uses_ = 0;
  /// What followed the last prompt, while the cache holds it. So the same prompt again costs
  /// nothing, and gives the same bits.
  std::optional<Prediction> after_prompt_;
  int64_t prompt_size_ = 0;
  int64_t tokens_read_ = 0;
};

}  // namespace pumice::llm
