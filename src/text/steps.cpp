#include "text/steps.hpp"

#include <utility>

#include "text/character_map.hpp"
#include "text/normal_form.hpp"
#include "text/regex.hpp"
#include "text/utf8.hpp"

namespace pumice::text {
namespace {

Rewrite replacing(const Json& json) {
  return [replacement = Replacement(json)](Fragment& fragment) {
    const std::vector<Span> matches = replacement.pattern.find_all(fragment.text);
    if (matches.empty()) return;
    // To Hugging Face, a replacement stands where the last character of its match stood.
    if (matches[0].begin == 0 && matches[0].end > 0) {
      const bool one_character = matches[0].end == character_at(fragment.text, 0).size();
      fragment.first &= one_character && !replacement.content.empty();
    }
    fragment.text = replacement.apply(fragment.text, matches);
  };
}

Rewrite prefixing(const Json& json) {
  return [prefix = string_of(json.at("content")), unless_present = flag(json, "unless_present"),
          first_only = flag(json, "first_only")](Fragment& fragment) {
    if (first_only && !fragment.first) return;
    if (!unless_present || !fragment.text.starts_with(prefix)) fragment.text.insert(0, prefix);
  };
}

void spell_bytes(Fragment& fragment) {
  std::string spelled;
  for (const char byte : fragment.text) append_code_point(spelled, character_of_byte(byte));
  fragment.text = std::move(spelled);
}

template <class Table>
Rewrite applying(const Json& json) {
  return [table = Table(json)](Fragment& fragment) { fragment.text = table.apply(fragment.text); };
}

Rewrite read_rewrite(const Json& json) {
  const std::string& type = string_of(json.at("type"));
  if (type == "replace") return replacing(json);
  if (type == "prefix") return prefixing(json);
  if (type == "byte_level") return spell_bytes;
  if (type == "normal_form") return applying<NormalForm>(json);
  if (type == "map") return applying<CharacterMap>(json);
  reject_word("step", type);
}

/// What becomes of the delimiters.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior behavior_of(const std::string& name) {
  if (name == "removed") return Behavior::removed;
  if (name == "isolated") return Behavior::isolated;
  if (name == "merged_with_previous") return Behavior::merged_with_previous;
  if (name == "merged_with_next") return Behavior::merged_with_next;
  if (name == "contiguous") return Behavior::contiguous;
  reject_word("way to split", name);
}

struct Stretch {
  Span span;
  bool is_delimiter;
};

/// The matches, and what lies between them.
std::vector<Stretch> stretches_of(std::string_view text, const Regex& pattern, bool invert) {
  std::vector<Stretch> stretches;
  size_t done = 0;
  for (const Span& match : pattern.find_all(text)) {
    if (done < match.begin) stretches.push_back({{done, match.begin}, invert});
    stretches.push_back({match, !invert});
    done = match.end;
  }
  if (done < text.size()) stretches.push_back({{done, text.size()}, invert});
  return stretches;
}

bool stay_together(const Stretch& left, const Stretch& right, Behavior behavior) {
  if (behavior == Behavior::merged_with_previous) return !left.is_delimiter && right.is_delimiter;
  if (behavior == Behavior::merged_with_next) return left.is_delimiter && !right.is_delimiter;
  return behavior == Behavior::contiguous && left.is_delimiter == right.is_delimiter;
}

Split read_split(const Json& json) {
  return [pattern = Regex(string_of(json.at("pattern"))), invert = flag(json, "invert"),
          behavior = behavior_of(string_of(json.at("behavior")))](const Fragment& fragment,
                                                                  std::vector<Fragment>& parts) {
    const std::vector<Stretch> stretches = stretches_of(fragment.text, pattern, invert);
    for (size_t i = 0; i < stretches.size(); ++i) {
      if (behavior == Behavior::removed && stretches[i].is_delimiter) continue;
      Span part = stretches[i].span;
      while (i + 1 < stretches.size() && stay_together(stretches[i], stretches[i + 1], behavior)) {
        part.end = stretches[++i].span.end;
      }
      if (part.begin == part.end) continue;
      parts.push_back({std::string(part.of(fragment.text)), fragment.first && part.begin == 0});
    }
  };
}

}  // namespace

Normalizer::Normalizer(const Json& json) {
  for (const Json& step : steps_of(json)) steps_.push_back(read_rewrite(step));
}

Fragment Normalizer::apply(Fragment fragment) const {
  for (const Rewrite& rewrite : steps_) {
    if (!fragment.text.empty()) rewrite(fragment);
    check_length(fragment.text.size());
  }
  return fragment;
}

PreTokenizer::PreTokenizer(const Json& json) {
  for (const Json& step : steps_of(json)) {
    if (string_of(step.at("type")) == "split") {
      steps_.emplace_back(read_split(step));
    } else {
      steps_.emplace_back(read_rewrite(step));
    }
  }
}

std::vector<Fragment> PreTokenizer::apply(Fragment fragment) const {
  std::vector<Fragment> words{std::move(fragment)};
  for (const auto& step : steps_) {
    size_t bytes = 0;
    for (Fragment& word : std::exchange(words, {})) {
      if (word.text.empty()) continue;
      if (const Split* split = std::get_if<Split>(&step)) {
        (*split)(word, words);
      } else {
        std::get<Rewrite>(step)(word);
        check_length(bytes += word.text.size());
        words.push_back(std::move(word));
      }
    }
  }
  return words;
}

}  // namespace pumice::text
