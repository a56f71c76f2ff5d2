#pragma once

#include <locale>
#include <optional>
#include <sstream>
#include <string_view>

namespace pumice::runtime {

/// Nothing unless the whole text is a number, which has a decimal point in any locale.
inline std::optional<double> read_real(std::string_view text) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number) || !stream.eof()) return std::nullopt;
  return number;
}

}  // namespace pumice::runtime
