#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/language_model.hpp"

namespace pumice::llm {

/// A prompt and the tokens that were generated after it.
struct Sequence {
  std::vector<int64_t> tokens;
  int64_t prompt_size = 0;

  int64_t size() const { return std::ssize(tokens); }
};

/// Which tokens a model's cache holds, and so which calls bring it to hold a sequence.
///
/// LongRoPE and dynamic rotary scaling pick their frequencies by where a call ends. As in
/// transformers, a prompt must get those of its whole length, and each later token its own.
class CacheContents {
 public:
  CacheContents(const formats::LanguageModel& model, int compute_units);

  /// The furthest position, up to `most`, from which calls can go on to complete `sequence`.
  int64_t resume_at(const Sequence& sequence, int64_t most) const;
  /// Where the call that starts at `position` should end.
  int64_t end_of_call(const Sequence& sequence, int64_t position) const;
  /// Whether the cache, which holds `sequence`, can take one more token as it is.
  bool can_extend(const Sequence& sequence) const;

  /// A call is about to write from `position` up to `end`.
  void begin_call(int64_t position, int64_t end);
  /// These were the call's tokens.
  void end_call(std::span<const int64_t> tokens);
  void clear();

 private:
  /// Calls that end at places of equal scaling rotate alike.
  int64_t scaling_at(int64_t end) const;
  /// The tokens at the start that share the scaling of their end.
  int64_t scaled_together(const Sequence& sequence) const;

  const formats::LanguageModel& model_;
  int64_t longest_call_;
  std::vector<int64_t> tokens_;
  /// By token.
  std::vector<int64_t> scalings_;
  /// The furthest that calls may have written since the last one at position 0.
  int64_t furthest_ = 0;
};

}  // namespace pumice::llm
