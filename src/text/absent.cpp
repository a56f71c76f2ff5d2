// What a build without PUMICE_TOKENIZER has in place of this folder.

#include "ir/fail.hpp"
#include "text/text.hpp"

namespace pumice::text {

std::unique_ptr<Tokenizer> read_text(std::string_view, std::string_view) {
  fail<UnsupportedError>(
      "this build of Pumice has no tokenizer; use token ids, or build with -DPUMICE_TOKENIZER=ON");
}

}  // namespace pumice::text
