#include "text/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <new>

namespace pumice::text {
namespace {

template <class Type>
using Owned = std::unique_ptr<Type, void (*)(Type*)>;

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string pcre2_message(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

}  // namespace

struct Regex::Code {
  Owned<pcre2_code> compiled;
};

/// The memory of matching in one text, which threads cannot share.
class Regex::Search {
 public:
  Search(const Regex& regex, std::string_view text) : code_(*regex.code_), text_(text) {
    if (!match_ || !context_) throw std::bad_alloc();
    // A tokenizer's pattern goes over a text a few times at most.
    const size_t steps = std::min<size_t>(100'000 + 32 * text.size(), UINT32_MAX);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(steps));
    pcre2_set_heap_limit(context_.get(), limits::text_bytes / 1024);
  }

  std::optional<Found> next(size_t start, uint32_t options = 0) {
    const int result = pcre2_match(code_.compiled.get(), units_of(text_), text_.size(), start,
                                   options | PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0 && result != PCRE2_ERROR_PARTIAL) {
      fail<InputError>("the tokenizer's pattern fails on this text: {}", pcre2_message(result));
    }
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match_.get());
    if (ends[0] < start || ends[1] < ends[0]) {
      fail<FormatError>("the tokenizer is damaged: a pattern matches backwards");
    }
    return Found{{ends[0], ends[1]}, result != PCRE2_ERROR_PARTIAL};
  }

 private:
  const Code& code_;
  std::string_view text_;
  Owned<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

Regex::Regex(std::string_view pattern) {
  // Which characters end a line would otherwise depend on how PCRE2 was built.
  const std::string whole = "(*LF)" + std::string(pattern);
  constexpr uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> compiled(
      pcre2_compile(units_of(whole), whole.size(), options, &error, &offset, nullptr),
      pcre2_code_free);
  if (!compiled) {
    fail<Damage>("the pattern '{}' is invalid: {}", formats::printable(pattern),
                 pcre2_message(error));
  }
  code_ = std::make_shared<Code>(Code{std::move(compiled)});
}

bool Regex::occurs_in(std::string_view text) const {
  return Search(*this, text).next(0).has_value();
}

std::vector<Span> Regex::find_all(std::string_view text) const {
  std::vector<Span> matches;
  Search search(*this, text);
  for (size_t start = 0; const auto found = search.next(start);) {
    const Span span = found->span;
    const bool empty = span.begin == span.end;
    if (!empty || matches.empty() || matches.back().end != span.end) matches.push_back(span);
    if (span.end == text.size()) break;
    start = span.end + (empty ? character_at(text, span.end).size() : 0);
  }
  return matches;
}

std::optional<Regex::Found> Regex::find(std::string_view text, size_t start,
                                        bool more_follows) const {
  return Search(*this, text).next(start, PCRE2_NOTEMPTY | (more_follows ? PCRE2_PARTIAL_HARD : 0));
}

Replacement::Replacement(const Json& json)
    : pattern(string_of(json.at("pattern"))), content(string_of(json.at("content"))) {}

std::string Replacement::apply(std::string_view text) const {
  return apply(text, pattern.find_all(text));
}

std::string Replacement::apply(std::string_view text, const std::vector<Span>& matches) const {
  std::string result;
  size_t done = 0;
  for (const Span& match : matches) {
    result.append(text, done, match.begin - done).append(content);
    check_length(result.size());
    done = match.end;
  }
  return result.append(text, done);
}

void check_length(size_t bytes) {
  if (bytes > limits::text_bytes) {
    fail<InputError>("the text is over the limit of {} MiB", limits::text_bytes >> 20);
  }
}

}  // namespace pumice::text
