#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// A language model's tokenizer and chat format; docs/tokenizers.md describes both.
namespace pumice::text {

struct Turn {
  std::string_view role, content;
};

/// Decodes a growing sequence, in whole UTF-8 characters. The pieces add up to what
/// `decode(ids, true)` gives after the context. It must not outlive its Tokenizer.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual std::string push(int64_t id) = 0;
  virtual std::string finish() = 0;
};

/// Immutable, so safe from any thread. Bad UTF-8, ids or roles are an InputError.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual std::vector<int64_t> encode(std::string_view text, bool add_special_tokens) const = 0;
  /// Ids that the tokenizer lacks, as in a padded vocabulary, decode to nothing.
  virtual std::string decode(std::span<const int64_t> ids, bool skip_special_tokens) const = 0;
  /// Continues `context`, which is the prompt or for an answer in a chat empty, so that a first
  /// word keeps its space. It skips special tokens.
  virtual std::unique_ptr<Stream> stream(std::span<const int64_t> context) const = 0;

  /// The ids of transformers' `apply_chat_template(..., add_generation_prompt=True)`, except that
  /// special tokens spelled in a turn's content stay text.
  virtual std::vector<int64_t> encode_chat(std::span<const Turn> turns) const = 0;
  /// The special tokens with which the chat format ends an answer.
  virtual std::vector<int64_t> end_of_turn_ids() const = 0;
};

/// From the contents of pumice_tokenizer.json and pumice_chat.json; `chat` is empty if the file
/// has no chat format. Damage is a FormatError, and a build without PUMICE_TOKENIZER throws
/// UnsupportedError.
std::unique_ptr<Tokenizer> read_text(std::string_view tokenizer, std::string_view chat);

}  // namespace pumice::text
