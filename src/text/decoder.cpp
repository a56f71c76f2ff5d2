#include "text/decoder.hpp"

#include <charconv>
#include <utility>

#include "text/regex.hpp"
#include "text/utf8.hpp"

namespace pumice::text {
namespace {

/// Replaces within each token. The first may have a replacement of its own, to lose its space.
class ReplaceInTokens : public DecoderStage {
 public:
  explicit ReplaceInTokens(const Json& json) : later_(json), first_(later_) {
    if (json.contains("first_content")) first_.content = string_of(json.at("first_content"));
  }

  void push(const std::string& token, Output& output) override {
    output.push_back((std::exchange(started_, true) ? later_ : first_).apply(token));
  }

 private:
  Replacement later_, first_;
  bool started_ = false;
};

/// Replaces in the whole text, across tokens.
class ReplaceInText : public DecoderStage {
 public:
  explicit ReplaceInText(const Json& json) : replacement_(json) {}

  void push(const std::string& token, Output& output) override {
    check_length(text_.size() + token.size());
    text_ += token;
    advance(true, output);
  }
  void finish(Output& output) override { advance(false, output); }

 private:
  void advance(bool more_follows, Output& output) {
    std::string result;
    while (done_ < text_.size()) {
      const auto found = replacement_.pattern.find(text_, done_, more_follows);
      const size_t clear = found ? found->span.begin : text_.size();
      result.append(text_, done_, clear - done_);
      done_ = clear;
      if (!found || !found->complete || found->span.end == done_) break;
      check_length(result.append(replacement_.content).size());
      done_ = found->span.end;
    }
    // One character stays, to tell a pattern that this is not the start of the text.
    const size_t kept = character_before(text_, done_).size();
    text_.erase(0, done_ - kept);
    done_ = kept;
    if (!result.empty()) output.push_back(std::move(result));
  }

  Replacement replacement_;
  std::string text_;
  size_t done_ = 0;
};

/// Joins tokens such as <0xE2>. A run of them is text only if all of it is valid, so it is held
/// back until it ends.
class JoinByteTokens : public DecoderStage {
 public:
  void push(const std::string& token, Output& output) override {
    if (const auto byte = byte_of(token)) {
      bytes_ += static_cast<char>(*byte);
    } else {
      finish(output);
      output.push_back(token);
    }
  }

  void finish(Output& output) override {
    if (valid_prefix(bytes_) < bytes_.size()) {
      output.insert(output.end(), bytes_.size(), std::string(replacement_character));
    } else if (!bytes_.empty()) {
      output.push_back(bytes_);
    }
    bytes_.clear();
  }

 private:
  static std::optional<uint8_t> byte_of(std::string_view token) {
    if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return std::nullopt;
    uint8_t byte = 0;
    const char* end = token.data() + 5;
    if (std::from_chars(token.data() + 3, end, byte, 16).ptr != end) return std::nullopt;
    return byte;
  }

  std::string bytes_;
};

/// Reads the bytes that byte-level tokens spell. What cannot become a character turns into U+FFFD.
class ReadSpelledBytes : public DecoderStage {
 public:
  void push(const std::string& token, Output& output) override {
    bytes_ += bytes_of(token);
    advance(true, output);
  }
  void finish(Output& output) override { advance(false, output); }

 private:
  /// An added token may hold other characters, and then stands for itself.
  static std::string bytes_of(const std::string& token) {
    std::string bytes;
    for (size_t at = 0; at < token.size();) {
      const std::string_view character = character_at(token, at);
      const int byte = byte_of_character(code_point(character));
      if (byte < 0) return token;
      bytes += static_cast<char>(byte);
      at += character.size();
    }
    return bytes;
  }

  /// How many bytes at the start of an invalid text some character begins with.
  static size_t viable_length(std::string_view bytes) {
    for (size_t length = std::min<size_t>(3, bytes.size()); length > 0; --length) {
      // If any bytes can follow, the lowest or the highest that continue a character can.
      for (const char filler : {'\x80', '\xBF'}) {
        const std::string filled = std::string(bytes.substr(0, length)) + std::string(3, filler);
        if (valid_prefix(filled) > 0) return length;
      }
    }
    return 0;
  }

  void advance(bool more_follows, Output& output) {
    std::string text;
    std::string_view rest = bytes_;
    while (true) {
      const size_t valid = valid_prefix(rest);
      text += rest.substr(0, valid);
      rest.remove_prefix(valid);
      const size_t viable = viable_length(rest);
      if (rest.empty() || (more_follows && viable == rest.size())) break;
      text += replacement_character;
      rest.remove_prefix(std::max<size_t>(viable, 1));
    }
    bytes_.erase(0, bytes_.size() - rest.size());
    if (!text.empty()) output.push_back(std::move(text));
  }

  std::string bytes_;
};

template <class Stage>
auto copies_of(Stage fresh) {
  return [fresh = std::move(fresh)] { return std::make_unique<Stage>(fresh); };
}

std::function<std::unique_ptr<DecoderStage>()> read_stage(const Json& json) {
  const std::string& type = string_of(json.at("type"));
  if (type == "replace") return copies_of(ReplaceInTokens(json));
  if (type == "replace_in_text") return copies_of(ReplaceInText(json));
  if (type == "byte_fallback") return copies_of(JoinByteTokens());
  if (type == "byte_level") return copies_of(ReadSpelledBytes());
  reject_word("step of a decoder", type);
}

}  // namespace

std::string Decoding::pass(std::vector<std::string> tokens, bool last) {
  for (const auto& stage : stages_) {
    for (const std::string& token : std::exchange(tokens, {})) stage->push(token, tokens);
    if (last) stage->finish(tokens);
  }
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

Decoder::Decoder(const Json& json) {
  for (const Json& stage : steps_of(json)) stages_.push_back(read_stage(stage));
}

Decoding Decoder::start() const {
  std::vector<std::unique_ptr<DecoderStage>> stages;
  for (const auto& make : stages_) stages.push_back(make());
  return Decoding(std::move(stages));
}

}  // namespace pumice::text
