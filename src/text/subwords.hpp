#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/vocabulary.hpp"

namespace pumice::text {

/// Whether the pieces of a word may make up a special token, which many vocabularies also hold as
/// a piece.
enum class Specials { allowed, barred };

/// An algorithm that cuts a word into pieces of the vocabulary.
class Subwords {
 public:
  virtual ~Subwords() = default;
  virtual void append(std::string_view word, Specials specials,
                      std::vector<int64_t>& ids) const = 0;
};

// The vocabulary must outlive the result.
std::unique_ptr<Subwords> read_bpe(const Json& json, const Vocabulary& vocabulary);
std::unique_ptr<Subwords> read_unigram(const Json& json, const Vocabulary& vocabulary);

}  // namespace pumice::text
