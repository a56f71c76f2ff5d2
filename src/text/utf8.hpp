#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace pumice::text {

/// Bytes of a text, from `begin` to before `end`.
struct Span {
  size_t begin = 0, end = 0;

  std::string_view of(std::string_view text) const { return text.substr(begin, end - begin); }
};

constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

/// How many bytes at the start are whole, valid characters.
size_t valid_prefix(std::string_view bytes);

// The rest take valid UTF-8.

/// The character that starts at `at`, or nothing at the end.
std::string_view character_at(std::string_view text, size_t at);
/// The character that ends before `at`, or nothing at the start.
std::string_view character_before(std::string_view text, size_t at);
int32_t code_point(std::string_view character);
void append_code_point(std::string& text, int32_t code);

/// Byte-level BPE spells each byte as a visible character.
int32_t character_of_byte(uint8_t byte);
/// Negative for a character that spells none.
int byte_of_character(int32_t code);

}  // namespace pumice::text
