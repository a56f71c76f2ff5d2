#include "runtime/generation/settings.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "ir/fail.hpp"
#include "runtime/read_real.hpp"

namespace pumice {
namespace {

template <class Integer>
Integer parse_count(std::string_view name, std::string_view value) {
  Integer number = 0;
  const char* end = value.data() + value.size();
  const auto [stop, error] = std::from_chars(value.data(), end, number);
  if (error != std::errc() || stop != end) {
    fail<InputError>("{} must be an integer of at least 0, not '{}'", name, value);
  }
  return number;
}

double parse_real(std::string_view name, std::string_view value) {
  if (const std::optional<double> number = runtime::read_real(value)) return *number;
  fail<InputError>("{} must be a number, not '{}'", name, value);
}

}  // namespace

void GenerationOptions::set(std::string_view name, std::string_view value) {
  GenerationOptions changed = *this;
  if (name == "max_new_tokens") {
    changed.max_new_tokens = parse_count<int64_t>(name, value);
  } else if (name == "temperature") {
    changed.temperature = parse_real(name, value);
  } else if (name == "top_k") {
    changed.top_k = parse_count<int64_t>(name, value);
  } else if (name == "top_p") {
    changed.top_p = parse_real(name, value);
  } else if (name == "min_p") {
    changed.min_p = parse_real(name, value);
  } else if (name == "repetition_penalty") {
    changed.repetition_penalty = parse_real(name, value);
  } else if (name == "seed") {
    Options loading;
    loading.set(name, value);
    changed.seed = loading.seed;
  } else {
    fail<InputError>(
        "unknown setting '{}': the settings are max_new_tokens, temperature, top_k, top_p, min_p, "
        "repetition_penalty and seed",
        name);
  }
  llm::check_settings(changed);
  *this = std::move(changed);
}

std::string_view name_of(StopReason reason) {
  constexpr std::array names{"none", "stop_id", "stop_string", "length", "cancelled"};
  return names.at(static_cast<size_t>(reason));
}

void llm::check_settings(const GenerationOptions& options) {
  const auto require = [](bool holds, const char* name, auto value, const char* range) {
    if (!holds || !std::isfinite(static_cast<double>(value))) {
      fail<InputError>("{} must be {}, not {}", name, range, value);
    }
  };
  const int64_t count = options.max_new_tokens.value_or(0);
  const double penalty = options.repetition_penalty;
  require(count >= 0, "max_new_tokens", count, "an integer of at least 0");
  require(options.temperature >= 0, "temperature", options.temperature, "a number of at least 0");
  require(options.top_k >= 0, "top_k", options.top_k, "an integer of at least 0");
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "from 0 to 1");
  require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "from 0 to 1");
  require(penalty > 0, "repetition_penalty", penalty, "a number above 0");
  for (const std::string& stop : options.stop_strings) {
    if (stop.empty()) fail<InputError>("a stop string is empty");
  }
}

void llm::check_prompt(std::span<const int64_t> prompt, const formats::LanguageModel& model) {
  if (prompt.empty()) {
    fail<InputError>("the prompt is empty; give at least the model's start token");
  }
  if (std::ssize(prompt) > model.max_tokens) {
    fail<InputError>("the prompt has {} tokens, but the model was exported with max_tokens={}",
                     prompt.size(), model.max_tokens);
  }
  for (const int64_t token : prompt) {
    if (token < 0 || token >= model.vocab_size) {
      fail<InputError>("token id {} is outside the vocabulary of {}", token, model.vocab_size);
    }
  }
}

}  // namespace pumice
