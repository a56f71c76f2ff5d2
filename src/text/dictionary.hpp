#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/json.hpp"

namespace pumice::text {

/// Numbers by their texts, which are sorted, so that all that start a longer text are found too.
class Dictionary {
 public:
  struct Entry {
    std::string key;
    Id value;
  };

  Dictionary() = default;
  /// Of equal keys the last counts. Empty ones are left out.
  explicit Dictionary(std::vector<Entry> entries);

  bool empty() const { return entries_.empty(); }
  /// `no_id` if it is absent.
  Id find(std::string_view key) const;

  /// Calls `visit(length, value)` for each key that starts `text`, the shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    // These share their first `depth` bytes with the text, and are longer than that.
    std::span<const Entry> left = entries_;
    for (size_t depth = 0; depth < text.size() && !left.empty(); ++depth) {
      const auto byte = [depth](const Entry& entry) { return uint8_t(entry.key[depth]); };
      left = std::ranges::equal_range(left, uint8_t(text[depth]), {}, byte);
      if (!left.empty() && left.front().key.size() == depth + 1) {
        visit(depth + 1, left.front().value);
        left = left.subspan(1);
      }
    }
  }

 private:
  std::vector<Entry> entries_;
};

}  // namespace pumice::text
