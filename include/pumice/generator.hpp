#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/api.hpp"
#include "pumice/model.hpp"
#include "pumice/options.hpp"
#include "pumice/tensor.hpp"

namespace pumice {

/// How tokens are chosen, and when to stop. The steps apply in the order that transformers uses:
/// repetition penalty, temperature, top-k, top-p, min-p.
struct PUMICE_API GenerationOptions {
  /// Generation also ends when the cache is full.
  std::optional<int64_t> max_new_tokens;
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// Draws from so many of the likeliest tokens. 0 is all.
  int64_t top_k = 0;
  /// Draws from the fewest tokens that make up this share of the probability.
  double top_p = 1;
  /// Draws from the tokens with at least this share of the likeliest one's probability.
  double min_p = 0;
  /// Above 1, makes tokens less likely once they are in the prompt or the answer.
  double repetition_penalty = 1;
  /// The same seed gives the same tokens on the same device. Without one, each generation differs.
  std::optional<uint64_t> seed;
  /// Generation ends at one of these, which is not returned. Without them, those of the file apply.
  std::optional<std::vector<int64_t>> stop_ids;
  /// Generation ends with the token that completes one of these. The text ends before it.
  std::vector<std::string> stop_strings;
  /// For the model's encoder, or its images, by transformers' names.
  std::map<std::string, Tensor> inputs;

  /// Sets a number from text, as in `set("top_p", "0.9")`. Throws InputError for an unknown name or
  /// a value out of range.
  void set(std::string_view name, std::string_view value);
};

/// One turn of a conversation.
struct Message {
  /// "system", "user" or "assistant".
  std::string role;
  std::string content;
};

/// `length` is `max_new_tokens` or a full cache.
enum class StopReason { none, stop_id, stop_string, length, cancelled };

PUMICE_API std::string_view name_of(StopReason reason);

/// One answer, which is computed as it is read. Copies share it, and it may outlive its Generator.
class PUMICE_API Generation {
 public:
  /// Waits for the next token. Returns nothing once the generation has ended.
  std::optional<int64_t> next_token();
  /// Waits for more text, which is never empty and is made of whole UTF-8 characters. It includes
  /// that of the tokens which `next_token` has returned, and leaves out special tokens.
  std::optional<std::string> next_text();

  /// Ends the generation. It returns at once, so another thread or a signal handler may call it.
  void cancel() noexcept;
  /// `none` until it has ended.
  StopReason stop_reason() const;

 private:
  class Impl;
  friend struct GeneratorAccess;
  explicit Generation(std::shared_ptr<Impl> impl);
  std::shared_ptr<Impl> impl_;
};

/// A language model from `pumice.llm.export`, with its cache. Copies share it, and any thread may
/// call it. Text is UTF-8, and needs a file that holds a tokenizer.
class PUMICE_API Generator {
 public:
  /// Without options, a quantised file runs with `Precision::fast`, unless it is of format 1.
  static Generator load(const std::filesystem::path& path);
  static Generator load(const std::filesystem::path& path, const Options& options);
  /// The same for the contents of a file, which are needed only until these return.
  static Generator load(std::span<const std::byte> contents);
  static Generator load(std::span<const std::byte> contents, const Options& options);

  /// The capacity of the cache, for prompt and answer together.
  int64_t max_tokens() const;
  /// The model that takes each step, for its `stats` and `describe`.
  const Model& model() const;

  /// Checks its arguments at once. What the prompt shares with the cache is not computed again.
  ///
  /// There is one cache: once a later generation has begun, reading on from an earlier one throws
  /// InputError.
  Generation generate(const std::vector<int64_t>& token_ids,
                      const GenerationOptions& options = {}) const;
  /// The assistant's answer to a conversation.
  Generation chat(const std::vector<Message>& messages,
                  const GenerationOptions& options = {}) const;

  std::vector<int64_t> encode(std::string_view text, bool add_special_tokens = true) const;
  std::string decode(const std::vector<int64_t>& token_ids, bool skip_special_tokens = false) const;

 private:
  class Impl;
  friend struct GeneratorAccess;
  explicit Generator(std::shared_ptr<Impl> impl);
  std::shared_ptr<Impl> impl_;
};

}  // namespace pumice
