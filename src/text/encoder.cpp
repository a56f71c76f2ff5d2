#include "text/encoder.hpp"

#include <optional>

namespace pumice::text {
namespace {

std::unique_ptr<Subwords> read_subwords(const Json& json, const Vocabulary& vocabulary) {
  const std::string& algorithm = string_of(json.at("algorithm"));
  if (algorithm == "bpe") return read_bpe(json, vocabulary);
  if (algorithm == "unigram") return read_unigram(json, vocabulary);
  reject_word("algorithm", algorithm);
}

/// Those of the ordered `spans` that share a byte with `other`.
std::span<const Span> overlapping(std::span<const Span> spans, Span other) {
  const auto first = std::ranges::upper_bound(spans, other.begin, {}, &Span::end);
  return {first, std::ranges::lower_bound(first, spans.end(), other.end, {}, &Span::begin)};
}

}  // namespace

Encoder::Encoder(const Json& json, const Vocabulary& vocabulary)
    : raw_tokens_(json.at("added_tokens"), false),
      normalized_tokens_(json.at("added_tokens"), true),
      normalizer_(json.at("normalizer")),
      pre_tokenizer_(json.at("pre_tokenizer")),
      subwords_(read_subwords(json, vocabulary)) {}

void Encoder::append(std::string_view text, std::span<const Span> literal,
                     std::vector<int64_t>& ids) const {
  const auto may_be_special = [&](Span match) { return overlapping(literal, match).empty(); };
  for (const auto& [part, id] : raw_tokens_.split(text, may_be_special)) {
    if (id == no_id) {
      append_between_tokens(text, part, overlapping(literal, part), ids);
    } else {
      ids.push_back(id);
    }
  }
}

std::vector<Span> Encoder::normalized_spans(std::string_view text, Span part,
                                            std::span<const Span> spans) const {
  size_t furthest = 0;
  const auto place = [&](size_t at) {
    const std::string_view before = Span{part.begin, std::clamp(at, part.begin, part.end)}.of(text);
    const size_t length =
        normalizer_.empty() ? before.size() : normalizer_.apply({std::string(before)}).text.size();
    return furthest = std::max(furthest, length);
  };
  std::vector<Span> moved;
  for (const Span& span : spans) moved.push_back({place(span.begin), place(span.end)});
  return moved;
}

void Encoder::append_between_tokens(std::string_view text, Span part, std::span<const Span> literal,
                                    std::vector<int64_t>& ids) const {
  const Fragment whole = normalizer_.apply({std::string(part.of(text)), part.begin == 0});
  std::optional<std::vector<Span>> moved;
  const auto may_be_special = [&](Span match) {
    if (!moved) moved = normalized_spans(text, part, literal);
    // Normalising may have put a space in front of the token, which a user's text can supply.
    const size_t first = character_at(whole.text, match.begin).size();
    if (!normalizer_.empty() && match.begin + first < match.end) match.begin += first;
    return overlapping(*moved, match).empty();
  };
  const Specials specials = literal.empty() ? Specials::allowed : Specials::barred;
  for (const auto& [span, id] : normalized_tokens_.split(whole.text, may_be_special)) {
    if (id != no_id) {
      ids.push_back(id);
      continue;
    }
    Fragment fragment{std::string(span.of(whole.text)), whole.first && span.begin == 0};
    for (const Fragment& word : pre_tokenizer_.apply(std::move(fragment))) {
      subwords_->append(word.text, specials, ids);
    }
  }
}

}  // namespace pumice::text
