#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/dictionary.hpp"

namespace pumice::text {

/// What each id stands for, and the ids of the pieces that words are made of.
class Vocabulary {
 public:
  struct Token {
    /// As the decoder takes it. Empty for an id that is unused.
    std::string text;
    /// A user's text in a chat does not become it.
    bool special = false;
    /// It is left out when special tokens are skipped.
    bool skipped = false;
  };

  explicit Vocabulary(const Json& json);

  /// An empty one for an id beyond the last.
  const Token& token(int64_t id) const;
  const Dictionary& pieces() const { return pieces_; }

  /// Appends a token for each byte, if there is one for all of them.
  bool append_bytes(std::string_view text, std::vector<int64_t>& ids) const;
  bool has_unknown() const { return unknown_ != no_id; }
  /// The token for what no piece spells. Without one, that is an InputError.
  Id unknown(std::string_view text) const;

 private:
  std::vector<Token> tokens_;
  Dictionary pieces_;
  std::vector<Id> byte_ids_;
  Id unknown_;
};

}  // namespace pumice::text
