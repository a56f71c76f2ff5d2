#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "text/json.hpp"

// What happens to a text before the vocabulary sees it.
namespace pumice::text {

struct Fragment {
  std::string text;
  /// Whether it starts where the caller's text does.
  bool first = false;
};

using Rewrite = std::function<void(Fragment&)>;
/// Appends the parts of a fragment that are not empty.
using Split = std::function<void(const Fragment&, std::vector<Fragment>&)>;

class Normalizer {
 public:
  explicit Normalizer(const Json& json);

  bool empty() const { return steps_.empty(); }
  Fragment apply(Fragment fragment) const;

 private:
  std::vector<Rewrite> steps_;
};

/// Cuts a text into words, which no token crosses.
class PreTokenizer {
 public:
  explicit PreTokenizer(const Json& json);

  std::vector<Fragment> apply(Fragment fragment) const;

 private:
  std::vector<std::variant<Rewrite, Split>> steps_;
};

}  // namespace pumice::text
