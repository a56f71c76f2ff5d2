#pragma once

#include <cstdint>
#include <string_view>

namespace pumice::formats {

/// Splits a Python literal or call into tokens, skipping blanks. A surprise is a FormatError.
class Scanner {
 public:
  /// `what` names the text in errors.
  Scanner(std::string_view text, std::string_view what);

  /// The next character, or 0 at the end.
  char peek();
  /// Takes `c` if it is next.
  bool accept(char c);
  void expect(char c);
  void expect_end();
  /// A name or a number.
  std::string_view word();
  /// What stands between single or double quotes.
  std::string_view quoted();
  int64_t integer();
  [[noreturn]] void reject() const;

 private:
  std::string_view text_;
  std::string_view rest_;
  std::string_view what_;
};

}  // namespace pumice::formats
