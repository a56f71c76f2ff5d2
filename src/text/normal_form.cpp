#include "text/normal_form.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "text/regex.hpp"
#include "text/utf8.hpp"

namespace pumice::text {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::vector<int32_t>& codes) {
  for (auto first = codes.begin(); first != codes.end();) {
    first = std::find_if(first, codes.end(), combining_class);
    const auto last = std::find_if_not(first, codes.end(), combining_class);
    std::ranges::stable_sort(first, last, {}, combining_class);
    first = last;
  }
}

}  // namespace

NormalForm::NormalForm(const Json& json)
    : compatible_(flag(json, "compatible")),
      composed_(flag(json, "composed")),
      bounds_(ids_of(json.at("ranges"))) {
  if (!std::ranges::is_sorted(bounds_)) fail<Damage>("a normal form's ranges are out of order");
}

bool NormalForm::takes_part(int32_t code) const {
  return (std::ranges::upper_bound(bounds_, code) - bounds_.begin()) % 2 == 1;
}

void NormalForm::decompose(int32_t code, std::vector<int32_t>& run) const {
  // Unicode promises that no character becomes more than 18.
  int32_t parts[18];
  const int options = UTF8PROC_DECOMPOSE | (compatible_ ? UTF8PROC_COMPAT : 0);
  const auto count = utf8proc_decompose_char(code, parts, std::ssize(parts),
                                             static_cast<utf8proc_option_t>(options), nullptr);
  run.insert(run.end(), parts, parts + std::clamp<ptrdiff_t>(count, 0, std::ssize(parts)));
}

void NormalForm::flush(std::vector<int32_t>& run, std::string& text) const {
  order_marks(run);
  if (composed_ && run.size() > 1) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    run.resize(utf8proc_normalize_utf32(run.data(), std::ssize(run), options));
  }
  for (const int32_t code : run) append_code_point(text, code);
  run.clear();
}

std::string NormalForm::apply(std::string_view text) const {
  std::string result;
  std::vector<int32_t> run;
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = character_at(text, at);
    if (const int32_t code = code_point(character); takes_part(code)) {
      decompose(code, run);
    } else {
      flush(run, result);
      result += character;
    }
    check_length(result.size() + run.size());
    at += character.size();
  }
  flush(run, result);
  return result;
}

}  // namespace pumice::text
