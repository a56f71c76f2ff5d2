#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pumice::llm {

/// Passes text on up to the first stop string, and holds back what may be the start of one.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// Returns the text that is now certain to come before any stop string.
  std::string push(std::string_view text);
  /// Returns what was held back.
  std::string finish();
  bool found() const { return found_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool found_ = false;
};

}  // namespace pumice::llm
