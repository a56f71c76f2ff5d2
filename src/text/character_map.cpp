#include "text/character_map.hpp"

#include <utf8proc.h>

#include "text/regex.hpp"
#include "text/utf8.hpp"

namespace pumice::text {
namespace {

/// Hugging Face takes longer clusters character by character.
constexpr size_t longest_cluster = 5;

std::string_view grapheme_at(std::string_view text, size_t at) {
  std::string_view last = character_at(text, at);
  size_t end = at + last.size();
  for (int32_t state = 0; end < text.size(); end += last.size()) {
    const std::string_view next = character_at(text, end);
    if (utf8proc_grapheme_break_stateful(code_point(last), code_point(next), &state)) break;
    last = next;
  }
  return text.substr(at, end - at);
}

}  // namespace

CharacterMap::CharacterMap(const Json& json) : graphemes_(flag(json, "graphemes")) {
  std::vector<Dictionary::Entry> entries;
  for (const auto& [key, replacement] : json.at("table").get_ref<const Json::object_t&>()) {
    entries.push_back({key, static_cast<Id>(replacements_.size())});
    replacements_.push_back(string_of(replacement));
  }
  keys_ = Dictionary(std::move(entries));
}

bool CharacterMap::replace(std::string_view part, std::string& result) const {
  Id shortest = no_id;
  keys_.for_each_prefix(part, [&](size_t, Id index) {
    if (shortest == no_id) shortest = index;
  });
  if (shortest == no_id) return false;
  result += replacements_[shortest];
  check_length(result.size());
  return true;
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string result;
  for (size_t start = 0; start < text.size();) {
    const auto cluster = graphemes_ ? grapheme_at(text, start) : character_at(text, start);
    start += cluster.size();
    if (cluster.size() <= longest_cluster && replace(cluster, result)) continue;
    for (size_t at = 0; at < cluster.size();) {
      const std::string_view character = character_at(cluster, at);
      if (!replace(character, result)) result += character;
      at += character.size();
    }
  }
  return result;
}

}  // namespace pumice::text
