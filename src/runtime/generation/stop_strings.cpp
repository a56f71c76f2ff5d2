#include "runtime/generation/stop_strings.hpp"

#include <algorithm>
#include <utility>

namespace pumice::llm {

std::string StopStrings::push(std::string_view text) {
  if (found_) return {};
  held_ += text;
  size_t first = std::string::npos;
  for (const std::string& stop : stops_) first = std::min(first, held_.find(stop));
  if (first != std::string::npos) {
    found_ = true;
    return std::exchange(held_, {}).substr(0, first);
  }
  // A stop string starts with a whole character, so this never cuts one.
  size_t certain = 0;
  const auto may_start_here = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(held_).substr(certain));
  };
  while (certain < held_.size() && std::ranges::none_of(stops_, may_start_here)) ++certain;
  std::string passed = held_.substr(0, certain);
  held_.erase(0, certain);
  return passed;
}

std::string StopStrings::finish() { return std::exchange(held_, {}); }

}  // namespace pumice::llm
