#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "text/added_tokens.hpp"
#include "text/steps.hpp"
#include "text/subwords.hpp"

namespace pumice::text {

/// From text to ids: added tokens, normalising, more added tokens, words, and their pieces.
class Encoder {
 public:
  /// The vocabulary must outlive it.
  Encoder(const Json& json, const Vocabulary& vocabulary);

  /// Takes valid UTF-8. No special token comes of the `literal` spans, which are in order.
  void append(std::string_view text, std::span<const Span> literal,
              std::vector<int64_t>& ids) const;

 private:
  void append_between_tokens(std::string_view text, Span part, std::span<const Span> literal,
                             std::vector<int64_t>& ids) const;
  /// Where the spans lie in `part` once it is normalised.
  std::vector<Span> normalized_spans(std::string_view text, Span part,
                                     std::span<const Span> spans) const;

  AddedTokens raw_tokens_, normalized_tokens_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::unique_ptr<Subwords> subwords_;
};

}  // namespace pumice::text
