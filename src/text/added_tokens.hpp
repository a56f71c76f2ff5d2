#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "text/dictionary.hpp"
#include "text/utf8.hpp"

namespace pumice::text {

/// Tokens that are found in a text before it is cut into words, such as special tokens.
class AddedTokens {
 public:
  /// Takes those that are looked for in the normalised text, or else those for the raw text.
  AddedTokens(const Json& json, bool normalized);

  struct Part {
    Span span;
    /// `no_id` for the text between tokens.
    Id id;
  };
  /// Finds the leftmost, then longest, tokens. A special one counts only if `may_be_special`.
  std::vector<Part> split(std::string_view text,
                          const std::function<bool(Span)>& may_be_special) const;

 private:
  struct Token {
    Id id;
    bool special;
    /// Whether it takes the white space on that side with it.
    bool left_strip, right_strip;
    /// Whether it counts only between words.
    bool single_word;
  };

  std::vector<Token> tokens_;
  Dictionary patterns_;
};

}  // namespace pumice::text
