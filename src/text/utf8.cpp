#include "text/utf8.hpp"

#include <utf8proc.h>

#include <array>

namespace pumice::text {
namespace {

bool continues_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

/// The length of the first character, or a negative number if it is invalid.
utf8proc_ssize_t read_character(std::string_view bytes, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<utf8proc_ssize_t>(bytes.size()), &code);
}

struct ByteAlphabet {
  std::array<int16_t, 256> characters{};
  std::array<int16_t, 512> bytes{};
};

/// A byte that is visible in Latin-1 stands for itself, and the others count on from U+0100.
constexpr ByteAlphabet byte_alphabet = [] {
  ByteAlphabet alphabet;
  alphabet.bytes.fill(-1);
  int16_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.characters[byte] = visible ? byte : spare++;
    alphabet.bytes[alphabet.characters[byte]] = byte;
  }
  return alphabet;
}();

}  // namespace

size_t valid_prefix(std::string_view bytes) {
  size_t at = 0;
  for (int32_t code = 0; at < bytes.size();) {
    const auto length = read_character(bytes.substr(at), code);
    if (length < 0) break;
    at += length;
  }
  return at;
}

std::string_view character_at(std::string_view text, size_t at) {
  size_t end = at + 1;
  while (end < text.size() && continues_character(text[end])) ++end;
  return text.substr(at, end - at);
}

std::string_view character_before(std::string_view text, size_t at) {
  size_t begin = at;
  while (begin > 0 && continues_character(text[--begin])) {
  }
  return text.substr(begin, at - begin);
}

int32_t code_point(std::string_view character) {
  int32_t code = 0;
  read_character(character, code);
  return code;
}

void append_code_point(std::string& text, int32_t code) {
  uint8_t bytes[4];
  text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(code, bytes));
}

int32_t character_of_byte(uint8_t byte) { return byte_alphabet.characters[byte]; }

int byte_of_character(int32_t code) {
  return static_cast<size_t>(code) < byte_alphabet.bytes.size() ? byte_alphabet.bytes[code] : -1;
}

}  // namespace pumice::text
