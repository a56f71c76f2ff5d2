// Unigram: the pieces whose scores have the highest sum, by the Viterbi algorithm.

#include "text/subwords.hpp"
#include "text/utf8.hpp"

namespace pumice::text {
namespace {

class Unigram : public Subwords {
 public:
  Unigram(const Json& json, const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
    for (const Json& score : list_of(json.at("scores"))) scores_.push_back(score.get<double>());
    if (scores_.empty() || scores_.size() != json.at("pieces").size()) {
      fail<Damage>("each piece must have a score");
    }
    // SentencePiece's penalty.
    unknown_score_ = std::ranges::min(scores_) - 10;
  }

  void append(std::string_view word, Specials specials, std::vector<int64_t>& ids) const override {
    for (const Arc& arc : best_path(word, specials)) {
      const std::string_view text = arc.span.of(word);
      const Id id = is_unknown(arc) ? vocabulary_.pieces().find(text) : arc.id;
      if (id != no_id) {
        ids.push_back(id);
      } else if (!vocabulary_.append_bytes(text, ids)) {
        ids.push_back(vocabulary_.unknown(text));
      }
    }
  }

 private:
  /// The last piece of the best path to some place, with that path's score.
  struct Arc {
    Span span;
    Id id = no_id;
    double score = 0;
  };

  bool is_unknown(const Arc& arc) const {
    return vocabulary_.has_unknown() && arc.id == vocabulary_.unknown({});
  }

  /// By the place where they end.
  std::vector<Arc> best_arcs(std::string_view word, Specials specials) const {
    std::vector<Arc> best(word.size() + 1);
    for (size_t at = 0; at < word.size();) {
      const std::string_view character = character_at(word, at);
      const auto offer = [&](size_t length, Id id, double score) {
        const Arc arc{{at, at + length}, id, score + best[at].score};
        if (Arc& old = best[at + length]; old.id == no_id || arc.score > old.score) old = arc;
      };
      bool known = false;
      vocabulary_.pieces().for_each_prefix(word.substr(at), [&](size_t length, Id id) {
        const bool single = length == character.size();
        known |= single;
        if (single || specials == Specials::allowed || !vocabulary_.token(id).special) {
          offer(length, id, scores_[id]);
        }
      });
      // Without a token for the unknown, a longer piece must cover the character.
      if (!known && (vocabulary_.has_unknown() || best[at + character.size()].id == no_id)) {
        offer(character.size(), vocabulary_.unknown(character), unknown_score_);
      }
      at += character.size();
    }
    return best;
  }

  /// Unknown neighbours are one arc.
  std::vector<Arc> best_path(std::string_view word, Specials specials) const {
    const std::vector<Arc> best = best_arcs(word, specials);
    std::vector<Arc> path;
    for (size_t end = word.size(); end > 0; end = path.back().span.begin) {
      if (!path.empty() && is_unknown(path.back()) && is_unknown(best[end])) {
        path.back().span.begin = best[end].span.begin;
      } else {
        path.push_back(best[end]);
      }
    }
    std::ranges::reverse(path);
    return path;
  }

  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
  double unknown_score_;
};

}  // namespace

std::unique_ptr<Subwords> read_unigram(const Json& json, const Vocabulary& vocabulary) {
  return std::make_unique<Unigram>(json, vocabulary);
}

}  // namespace pumice::text
