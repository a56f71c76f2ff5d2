// Byte-pair encoding: a word starts as characters, and the earliest merge that fits is made first.

#include <queue>
#include <unordered_map>
#include <utility>

#include "text/subwords.hpp"
#include "text/utf8.hpp"

namespace pumice::text {
namespace {

class Bpe : public Subwords {
 public:
  Bpe(const Json& json, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        whole_words_(flag(json, "ignore_merges")),
        fuse_unknown_(flag(json, "fuse_unknown")) {
    const Json::array_t& ids = list_of(json.at("merges"));
    if (ids.size() % 3 != 0) fail<Damage>("a merge is three ids");
    merges_.reserve(ids.size() / 3);
    for (size_t i = 0; i < ids.size(); i += 3) {
      merges_[key(id_of(ids[i]), id_of(ids[i + 1]))] = {static_cast<int>(i / 3), id_of(ids[i + 2])};
    }
  }

  void append(std::string_view word, Specials specials, std::vector<int64_t>& ids) const override {
    if (const Id id = whole_words_ ? vocabulary_.pieces().find(word) : no_id;
        id != no_id && may_make(id, specials)) {
      ids.push_back(id);
      return;
    }
    std::vector<int64_t> symbols = characters_of(word);
    merge(symbols, specials);
    std::ranges::remove_copy(symbols, std::back_inserter(ids), no_id);
  }

 private:
  struct Merge {
    int rank;
    Id result;
  };

  struct Candidate {
    int rank, left;
    Id result;
    auto operator<=>(const Candidate&) const = default;
  };

  static int64_t key(int64_t left, int64_t right) { return left * limits::ids + right; }

  bool may_make(Id id, Specials specials) const {
    return specials == Specials::allowed || !vocabulary_.token(id).special;
  }

  std::vector<int64_t> characters_of(std::string_view word) const {
    std::vector<int64_t> ids;
    // As in Hugging Face, it waits for the next piece, and so lets bytes go before it.
    Id unknown = no_id;
    const auto flush = [&] {
      if (unknown != no_id) ids.push_back(std::exchange(unknown, no_id));
    };
    for (size_t at = 0; at < word.size();) {
      const std::string_view character = character_at(word, at);
      at += character.size();
      if (const Id id = vocabulary_.pieces().find(character); id != no_id) {
        flush();
        ids.push_back(id);
      } else if (!vocabulary_.append_bytes(character, ids) && vocabulary_.has_unknown()) {
        if (!fuse_unknown_) flush();
        unknown = vocabulary_.unknown(character);
      }
    }
    flush();
    return ids;
  }

  /// A merge's result takes the place of its left symbol, and the right one becomes `no_id`.
  void merge(std::vector<int64_t>& symbols, Specials specials) const {
    const int count = static_cast<int>(symbols.size());
    std::vector<int> previous(count), next(count);
    for (int i = 0; i < count; ++i) previous[i] = i - 1, next[i] = i + 1;
    const auto merge_at = [&](int left) -> const Merge* {
      if (left < 0 || symbols[left] == no_id || next[left] == count) return nullptr;
      const auto found = merges_.find(key(symbols[left], symbols[next[left]]));
      return found != merges_.end() && may_make(found->second.result, specials) ? &found->second
                                                                                : nullptr;
    };
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto offer = [&](int left) {
      if (const Merge* found = merge_at(left)) queue.push({found->rank, left, found->result});
    };
    for (int left = 0; left < count; ++left) offer(left);
    while (!queue.empty()) {
      const auto [rank, left, result] = queue.top();
      queue.pop();
      // Either symbol may have been merged with another since.
      if (const Merge* found = merge_at(left); !found || found->result != result) continue;
      symbols[left] = result;
      symbols[next[left]] = no_id;
      next[left] = next[next[left]];
      if (next[left] < count) previous[next[left]] = left;
      offer(previous[left]);
      offer(left);
    }
  }

  const Vocabulary& vocabulary_;
  std::unordered_map<int64_t, Merge> merges_;
  bool whole_words_, fuse_unknown_;
};

}  // namespace

std::unique_ptr<Subwords> read_bpe(const Json& json, const Vocabulary& vocabulary) {
  return std::make_unique<Bpe>(json, vocabulary);
}

}  // namespace pumice::text
