#pragma once

#include <span>

#include "formats/language_model.hpp"
#include "pumice/generator.hpp"

// What a caller may ask of a generation. Each function throws InputError.
namespace pumice::llm {

void check_settings(const GenerationOptions& options);
void check_prompt(std::span<const int64_t> prompt, const formats::LanguageModel& model);

}  // namespace pumice::llm
