// Continues token ids greedily, with a language model from pumice.llm.export.
//
//   decode smollm2.pt2 20 504 3575 282 4649 314
#include <charconv>
#include <cstdio>
#include <pumice/pumice.hpp>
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

// The model keeps its cache on the GPU. `tokens` go into it after the first `position`.
int64_t likeliest_after(const pumice::Model& model, const std::vector<int64_t>& tokens,
                        int64_t position) {
  constexpr auto int64 = pumice::DType::int64;
  const int64_t logit_count = 0;
  const std::vector<pumice::Tensor> outputs =
      model.run({pumice::Tensor::borrow(int64, {1, std::ssize(tokens)}, tokens.data()),
                 pumice::Tensor::borrow(int64, {}, &position),
                 pumice::Tensor::borrow(int64, {}, &logit_count)});
  const int64_t token = *static_cast<const int64_t*>(outputs.at(0).data());
  if (token < 0) throw pumice::Error("the logits are not finite");
  return token;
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
    const int64_t count = parse(argv[2]);
    const pumice::Model model = pumice::Model::load(argv[1]);
    for (int64_t done = 0, position = 0; done < count; ++done) {
      const int64_t token = likeliest_after(model, tokens, position);
      std::printf("%s\n", std::to_string(token).c_str());
      std::fflush(stdout);
      position += std::ssize(tokens);
      tokens = {token};
    }
  } catch (const pumice::Error& error) {
    std::fprintf(stderr, "decode: %s\n", error.what());
    return 2;
  }
}
