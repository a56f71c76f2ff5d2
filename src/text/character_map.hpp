#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/dictionary.hpp"

namespace pumice::text {

/// Replaces characters by a table, as for lower case or SentencePiece's own normalisation.
class CharacterMap {
 public:
  explicit CharacterMap(const Json& json);

  std::string apply(std::string_view text) const;

 private:
  /// Appends the replacement of the shortest key that starts `part`, in place of all of `part`.
  bool replace(std::string_view part, std::string& result) const;

  Dictionary keys_;
  std::vector<std::string> replacements_;
  /// Whether a short grapheme cluster is first looked up as a whole.
  bool graphemes_;
};

}  // namespace pumice::text
