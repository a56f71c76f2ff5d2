#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/json.hpp"
#include "text/utf8.hpp"

namespace pumice::text {

/// A PCRE2 pattern, for valid UTF-8. A search that takes too many steps is an InputError.
class Regex {
 public:
  explicit Regex(std::string_view pattern);

  bool occurs_in(std::string_view text) const;
  /// From left to right. An empty match right after another match does not count.
  std::vector<Span> find_all(std::string_view text) const;

  struct Found {
    Span span;
    /// False if more text could yet make or lengthen the match.
    bool complete;
  };
  /// The first match from `start` on that is not empty.
  std::optional<Found> find(std::string_view text, size_t start, bool more_follows) const;

 private:
  struct Code;
  class Search;
  std::shared_ptr<const Code> code_;
};

/// Every match of a pattern gives way to a fixed text.
struct Replacement {
  explicit Replacement(const Json& json);

  std::string apply(std::string_view text) const;
  std::string apply(std::string_view text, const std::vector<Span>& matches) const;

  Regex pattern;
  std::string content;
};

/// An InputError beyond the limit, which also bounds what a file's steps can make of a text.
void check_length(size_t bytes);

}  // namespace pumice::text
