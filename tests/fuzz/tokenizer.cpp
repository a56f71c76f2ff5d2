// Fuzzes the reader of tokenizers and chat formats, and then uses what it has read. An input is the
// two files and a text, with a zero byte between each.

#include <array>
#include <cstring>

#include "fuzz.hpp"
#include "text/text.hpp"
#include "text/utf8.hpp"

using namespace pumice;

namespace {

std::array<std::string, 3> parts_of(const uint8_t* data, size_t size) {
  std::array<std::string, 3> parts;
  size_t part = 0;
  for (const uint8_t byte : std::span(data, size)) {
    if (byte == 0 && part < 2) {
      ++part;
    } else {
      parts[part] += static_cast<char>(byte);
    }
  }
  return parts;
}

std::string whole_characters(std::string piece) {
  fuzz::require(text::valid_prefix(piece) == piece.size(), "decoded text is UTF-8");
  return piece;
}

void decode(const text::Tokenizer& tokenizer, std::span<const int64_t> ids) {
  whole_characters(tokenizer.decode(ids, false));
  for (const size_t start : {size_t{0}, ids.size() / 2}) {
    const auto stream = tokenizer.stream(ids.first(start));
    std::string streamed;
    for (const int64_t id : ids.subspan(start)) streamed += whole_characters(stream->push(id));
    streamed += whole_characters(stream->finish());
    fuzz::require(tokenizer.decode(ids, true).ends_with(streamed), "a stream ends the whole text");
  }
}

void use(const text::Tokenizer& tokenizer, const std::string& words) {
  fuzz::accept_refusal([&] { decode(tokenizer, tokenizer.encode(words, true)); });
  const std::vector<uint8_t> bytes(words.begin(), words.end());
  fuzz::accept_refusal(
      [&] { decode(tokenizer, std::vector<int64_t>(bytes.begin(), bytes.end())); });
  const text::Turn turns[] = {
      {"system", words}, {"user", ""}, {"assistant", words}, {"user", words}};
  for (const size_t first : {0, 1, 3}) {
    fuzz::accept_refusal([&] { tokenizer.encode_chat(std::span(turns).subspan(first)); });
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  auto parts = parts_of(data, size);
  const size_t which = random() % 3;
  if (which == 2 || parts[which].empty() || random() % 16 == 0) {
    fuzz::mutate_bytes(parts[which]);
  } else {
    fuzz::mutate_json(parts[which], random);
  }
  const std::string joined = parts[0] + '\0' + parts[1] + '\0' + parts[2];
  if (joined.size() > max_size) return size;
  std::memcpy(data, joined.data(), joined.size());
  return joined.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto parts = parts_of(data, size);
  fuzz::accept_refusal([&] { use(*text::read_text(parts[0], parts[1]), parts[2]); });
  return 0;
}
