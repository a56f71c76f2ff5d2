#include "formats/scanner.hpp"

#include <algorithm>
#include <charconv>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "ir/fail.hpp"

namespace pumice::formats {

Scanner::Scanner(std::string_view text, std::string_view what)
    : text_(text), rest_(text), what_(what) {
  if (text.size() > limits::text_bytes) {
    fail<FormatError>("{} has {} bytes, over the limit of {}", what, text.size(),
                      limits::text_bytes);
  }
}

char Scanner::peek() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  return rest_.empty() ? '\0' : rest_.front();
}

bool Scanner::accept(char c) {
  if (peek() != c) return false;
  rest_.remove_prefix(1);
  return true;
}

void Scanner::expect(char c) {
  if (!accept(c)) reject();
}

void Scanner::expect_end() {
  if (peek() != '\0' || !rest_.empty()) reject();
}

std::string_view Scanner::word() {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  const size_t sign = peek() == '-' ? 1 : 0;
  const std::string_view word = rest_.substr(0, rest_.find_first_not_of(letters, sign));
  if (word.size() == sign) reject();
  rest_.remove_prefix(word.size());
  return word;
}

std::string_view Scanner::quoted() {
  const char quote = peek();
  const size_t end = rest_.find(quote, 1);
  if ((quote != '\'' && quote != '"') || end == std::string_view::npos) reject();
  const std::string_view text = rest_.substr(1, end - 1);
  rest_.remove_prefix(end + 1);
  return text;
}

int64_t Scanner::integer() {
  std::string_view digits = word();
  if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2's long
  int64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) reject();
  return value;
}

void Scanner::reject() const {
  fail<FormatError>("{} is damaged at character {}: {}", what_, text_.size() - rest_.size(),
                    printable(text_));
}

}  // namespace pumice::formats
