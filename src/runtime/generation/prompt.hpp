#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/language_model.hpp"
#include "pumice/model.hpp"

namespace pumice::llm {

using NamedTensors = std::map<std::string, Tensor>;

/// What a generation starts from.
struct Prompt {
  /// The decoder's.
  std::vector<int64_t> tokens;
  /// All the inputs of the `encode` method, or none. They share no host memory with the caller.
  NamedTensors inputs;
};

/// Shares a caller's ids and inputs out between encoder and decoder, and fills in what the file
/// allows to be left out. Throws InputError for what is missing or would go unread.
Prompt make_prompt(std::vector<int64_t> token_ids, const NamedTensors& inputs,
                   const formats::LanguageModel& model, const std::optional<Model>& encode);

/// Whether they are known to be equal, leaving out those that only spell the prompt's `text`.
bool same_inputs(const NamedTensors& a, const NamedTensors& b, bool with_text);

}  // namespace pumice::llm
