#include "tokenizer.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "text/text.hpp"

namespace pumice::python {
namespace {

namespace nb = nanobind;

class BoundTokenizer {
 public:
  using Ids = std::vector<int64_t>;

  BoundTokenizer(std::string_view tokenizer, std::string_view chat)
      : tokenizer_(text::read_text(tokenizer, chat)) {}

  Ids encode(std::string_view words, bool add_special_tokens) const {
    return tokenizer_->encode(words, add_special_tokens);
  }
  std::string decode(const Ids& ids, bool skip_special_tokens) const {
    return tokenizer_->decode(ids, skip_special_tokens);
  }
  /// What each id gives, and then what was held back.
  std::vector<std::string> stream(const Ids& context, const Ids& ids) const {
    const auto stream = tokenizer_->stream(context);
    std::vector<std::string> pieces;
    for (const int64_t id : ids) pieces.push_back(stream->push(id));
    pieces.push_back(stream->finish());
    return pieces;
  }
  Ids encode_chat(const std::vector<std::pair<std::string, std::string>>& pairs) const {
    std::vector<text::Turn> turns;
    for (const auto& [role, content] : pairs) turns.push_back({role, content});
    return tokenizer_->encode_chat(turns);
  }
  Ids end_of_turn_ids() const { return tokenizer_->end_of_turn_ids(); }

 private:
  std::unique_ptr<text::Tokenizer> tokenizer_;
};

}  // namespace

void bind_tokenizer(nb::module_& m) {
  nb::class_<BoundTokenizer>(m, "Tokenizer")
      .def(nb::init<std::string_view, std::string_view>())
      .def("encode", &BoundTokenizer::encode)
      .def("decode", &BoundTokenizer::decode)
      .def("stream", &BoundTokenizer::stream)
      .def("encode_chat", &BoundTokenizer::encode_chat)
      .def("end_of_turn_ids", &BoundTokenizer::end_of_turn_ids);
}

}  // namespace pumice::python
