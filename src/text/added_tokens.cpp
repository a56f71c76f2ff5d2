#include "text/added_tokens.hpp"

#include "text/regex.hpp"

namespace pumice::text {
namespace {

bool is_space(std::string_view character) {
  static const Regex space(R"(\p{White_Space})");
  return space.occurs_in(character);
}

bool touches_word(std::string_view text, Span span) {
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.occurs_in(character_before(text, span.begin)) ||
         word.occurs_in(character_at(text, span.end));
}

size_t start_of_spaces(std::string_view text, size_t at, size_t least) {
  while (at > least && is_space(character_before(text, at))) {
    at -= character_before(text, at).size();
  }
  return at;
}

size_t end_of_spaces(std::string_view text, size_t at) {
  while (is_space(character_at(text, at))) at += character_at(text, at).size();
  return at;
}

}  // namespace

AddedTokens::AddedTokens(const Json& json, bool normalized) {
  std::vector<Dictionary::Entry> entries;
  for (const Json& token : list_of(json)) {
    if (flag(token, "normalized") != normalized) continue;
    entries.push_back({string_of(token.at("pattern")), static_cast<Id>(tokens_.size())});
    tokens_.push_back({id_of(token.at("id")), flag(token, "special"), flag(token, "lstrip"),
                       flag(token, "rstrip"), flag(token, "single_word")});
  }
  patterns_ = Dictionary(std::move(entries));
}

std::vector<AddedTokens::Part> AddedTokens::split(
    std::string_view text, const std::function<bool(Span)>& may_be_special) const {
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !patterns_.empty();) {
    const Token* token = nullptr;
    Span span{at, at + 1};
    patterns_.for_each_prefix(text.substr(at), [&](size_t length, Id index) {
      if (tokens_[index].special && !may_be_special({at, at + length})) return;
      token = &tokens_[index];
      span.end = at + length;
    });
    at = span.end;
    if (!token || (token->single_word && touches_word(text, span))) continue;
    if (token->left_strip) span.begin = start_of_spaces(text, span.begin, done);
    if (token->right_strip) span.end = end_of_spaces(text, std::max(span.end, done));
    if (done < span.begin) parts.push_back({{done, span.begin}, no_id});
    parts.push_back({span, token->id});
    done = span.end;
  }
  if (done < text.size()) parts.push_back({{done, text.size()}, no_id});
  return parts;
}

}  // namespace pumice::text
