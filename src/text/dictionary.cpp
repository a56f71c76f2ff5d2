#include "text/dictionary.hpp"

namespace pumice::text {

Dictionary::Dictionary(std::vector<Entry> entries) {
  std::ranges::stable_sort(entries, {}, &Entry::key);
  for (Entry& entry : entries) {
    if (entry.key.size() > limits::token_bytes) {
      fail<Damage>("a token is over the limit of {} bytes", limits::token_bytes);
    }
    if (!entries_.empty() && entries_.back().key == entry.key) entries_.pop_back();
    if (!entry.key.empty()) entries_.push_back(std::move(entry));
  }
}

Id Dictionary::find(std::string_view key) const {
  const auto found = std::ranges::lower_bound(entries_, key, std::less<>(), &Entry::key);
  return found != entries_.end() && found->key == key ? found->value : no_id;
}

}  // namespace pumice::text
