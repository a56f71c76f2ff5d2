#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/model.hpp"
#include "pumice/options.hpp"

namespace pumice::formats {

/// What `pumice.llm.export` stores beside the graphs. docs/llm-models.md explains each field.
struct LanguageModel {
  enum class Role { encoder, images };

  /// An input of ones, with the sizes of these dimensions of another input.
  struct Mask {
    std::string like;
    std::vector<int64_t> dims;
  };

  /// The method that runs once before a prompt.
  struct Encode {
    Role role = Role::encoder;
    std::map<std::string, Mask> masks;
  };

  int64_t format_version = 0;
  int64_t max_tokens = 0;
  int64_t vocab_size = 0;
  std::string weights;
  std::vector<int64_t> stop_ids;
  std::vector<int64_t> start_ids;
  std::vector<int64_t> suppress_ids;
  std::vector<int64_t> suppress_first_ids;
  std::vector<int64_t> long_rope_lengths;
  bool long_rope_refills = false;
  std::optional<int64_t> scaled_beyond;
  std::optional<int64_t> rewind;
  std::optional<int64_t> longest_call;
  std::optional<Encode> encode;
  /// JSON for src/text, or empty.
  std::string tokenizer;
  std::string chat;

  /// What a Generator runs it with, unless it is told otherwise.
  Precision usual_precision() const;
};

/// Nothing if the file is of another kind. Throws FormatError if it is damaged, or of a later
/// version.
std::optional<LanguageModel> read_language_model(const ModelFile& file);

}  // namespace pumice::formats
