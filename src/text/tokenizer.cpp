#include <optional>
#include <utility>

#include "text/chat_format.hpp"
#include "text/decoder.hpp"
#include "text/encoder.hpp"
#include "text/text.hpp"

namespace pumice::text {
namespace {

constexpr int format_version = 1;

void check_text(std::string_view text, std::string_view what) {
  check_length(text.size());
  if (const size_t valid = valid_prefix(text); valid < text.size()) {
    fail<InputError>("{} is not UTF-8: byte {} is 0x{:02x}", what, valid, uint8_t(text[valid]));
  }
}

std::string push_id(Decoding& decoding, const Vocabulary& vocabulary, int64_t id, bool skip) {
  if (id < 0) fail<InputError>("{} is no token id", id);
  const Vocabulary::Token& token = vocabulary.token(id);
  return token.text.empty() || (skip && token.skipped) ? "" : decoding.push(token.text);
}

class TextStream : public Stream {
 public:
  /// The caller has `known` already: the context's whole text, of which a decoder may hold back
  /// the end.
  TextStream(const Vocabulary& vocabulary, Decoding decoding, std::string known)
      : vocabulary_(vocabulary), decoding_(std::move(decoding)), known_(std::move(known)) {}

  std::string push(int64_t id) override {
    return unknown_part(push_id(decoding_, vocabulary_, id, true));
  }
  std::string finish() override { return unknown_part(decoding_.finish()); }

 private:
  std::string unknown_part(const std::string& text) {
    size_t at = 0;
    while (at < text.size() && repeated_ < known_.size()) {
      const std::string_view character = character_at(text, at);
      if (character != character_at(known_, repeated_)) {
        // The context ended within a character, say.
        repeated_ = known_.size();
        break;
      }
      at += character.size();
      repeated_ += character.size();
    }
    return text.substr(at);
  }

  const Vocabulary& vocabulary_;
  Decoding decoding_;
  std::string known_;
  size_t repeated_ = 0;
};

class StoredTokenizer : public Tokenizer {
 public:
  StoredTokenizer(const Json& json, std::optional<ChatFormat> chat)
      : vocabulary_(json),
        encoder_(json, vocabulary_),
        decoder_(json.at("decoder")),
        prefix_ids_(ids_of(json.at("prefix_ids"))),
        suffix_ids_(ids_of(json.at("suffix_ids"))),
        chat_(std::move(chat)) {}

  std::vector<int64_t> encode(std::string_view text, bool add_special_tokens) const override {
    check_text(text, "the text");
    std::vector<int64_t> ids;
    if (add_special_tokens) ids = prefix_ids_;
    encoder_.append(text, {}, ids);
    if (add_special_tokens) ids.insert(ids.end(), suffix_ids_.begin(), suffix_ids_.end());
    return ids;
  }

  std::string decode(std::span<const int64_t> ids, bool skip_special_tokens) const override {
    Decoding decoding = decoder_.start();
    std::string text;
    for (const int64_t id : ids) text += push_id(decoding, vocabulary_, id, skip_special_tokens);
    return text + decoding.finish();
  }

  std::unique_ptr<Stream> stream(std::span<const int64_t> context) const override {
    auto result =
        std::make_unique<TextStream>(vocabulary_, decoder_.start(), decode(context, true));
    for (const int64_t id : context) result->push(id);
    return result;
  }

  std::vector<int64_t> encode_chat(std::span<const Turn> turns) const override {
    if (!chat_) fail<InputError>("the model's tokenizer has no chat template");
    for (const Turn& turn : turns) check_text(turn.content, "a turn's content");
    const Transcript transcript = chat_->render(turns);
    std::vector<int64_t> ids;
    encoder_.append(transcript.text, transcript.contents, ids);
    return ids;
  }

  std::vector<int64_t> end_of_turn_ids() const override {
    return chat_ ? chat_->end_of_turn_ids() : std::vector<int64_t>();
  }

 private:
  Vocabulary vocabulary_;
  Encoder encoder_;
  Decoder decoder_;
  std::vector<int64_t> prefix_ids_, suffix_ids_;
  std::optional<ChatFormat> chat_;
};

template <class Read>
auto read_entry(std::string_view text, std::string_view name, const Read& read) {
  struct Parsed {
    Json json;
    ~Parsed() { formats::pt2::dismantle(json); }
  };
  const Parsed parsed{formats::pt2::parse_json(text, name)};
  try {
    if (const Id version = id_of(parsed.json.at("format_version")); version != format_version) {
      fail<FormatError>("{} is of version {}, and this Pumice reads version {}", name, version,
                        format_version);
    }
    return read(parsed.json);
  } catch (const Json::exception& error) {
    fail<FormatError>("{} is damaged: {}", name, formats::printable(error.what()));
  } catch (const Damage& error) {
    fail<FormatError>("{} is damaged: {}", name, error.what());
  }
}

}  // namespace

std::unique_ptr<Tokenizer> read_text(std::string_view tokenizer, std::string_view chat) {
  std::optional<ChatFormat> format;
  if (!chat.empty()) {
    format =
        read_entry(chat, "pumice_chat.json", [](const Json& json) { return ChatFormat(json); });
  }
  return read_entry(tokenizer, "pumice_tokenizer.json", [&](const Json& json) {
    return std::make_unique<StoredTokenizer>(json, std::move(format));
  });
}

}  // namespace pumice::text
