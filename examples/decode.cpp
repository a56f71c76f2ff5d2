// Continues token ids greedily, with a language model from pumice.llm.export.
//
//   decode smollm2.pt2 20 504 3575 282 4649 314
#include <charconv>
#include <cstdio>
#include <pumice/error.hpp>
#include <pumice/generator.hpp>
#include <string>
#include <vector>

namespace {

int64_t parse(const std::string& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0') {
    throw pumice::InputError("'" + text + "' is not an integer");
  }
  return number;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::fputs("usage: decode MODEL.pt2 NEW_TOKENS ID...\n", stderr);
    return 2;
  }
  try {
    std::vector<int64_t> tokens;
    for (int i = 3; i < argc; ++i) tokens.push_back(parse(argv[i]));
    const pumice::GenerationOptions options{.max_new_tokens = parse(argv[2])};
    pumice::Generation answer = pumice::Generator::load(argv[1]).generate(tokens, options);
    while (const std::optional<int64_t> token = answer.next_token()) {
      std::printf("%s\n", std::to_string(*token).c_str());
      std::fflush(stdout);
    }
  } catch (const pumice::Error& error) {
    std::fprintf(stderr, "decode: %s\n", error.what());
    return 2;
  }
}
