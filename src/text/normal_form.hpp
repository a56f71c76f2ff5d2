#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/json.hpp"

namespace pumice::text {

/// NFC, NFD, NFKC or NFKD. Only the listed characters take part, since the tokenizer's Unicode may
/// be older than utf8proc's.
class NormalForm {
 public:
  explicit NormalForm(const Json& json);

  std::string apply(std::string_view text) const;

 private:
  bool takes_part(int32_t code) const;
  void decompose(int32_t code, std::vector<int32_t>& run) const;
  /// Orders and composes a run of decomposed characters, and moves it to `text`.
  void flush(std::vector<int32_t>& run, std::string& text) const;

  bool compatible_, composed_;
  /// Ascending: where each range starts, and the code point after it.
  std::vector<int64_t> bounds_;
};

}  // namespace pumice::text
