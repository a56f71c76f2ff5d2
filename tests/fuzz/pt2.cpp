// Fuzzes the reader of .pt2 files. Most mutations keep the archive and its JSON well-formed.

#include "formats/language_model.hpp"
#include "formats/model.hpp"
#include "fuzz.hpp"

using namespace pumice;

namespace {

void mutate_entry(const std::string& name, std::string& content, std::minstd_rand& random) {
  if (!name.ends_with(".json") || content.empty()) return fuzz::mutate_bytes(content);
  fuzz::mutate_json(content, random);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return fuzz::mutate_archive(data, size, max_size, seed, mutate_entry);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes file = fuzz::bytes_of(data, size);
  fuzz::accept_refusal([&] { fuzz::check(formats::parse_model(file)); });
  fuzz::accept_refusal([&] { formats::read_language_model(formats::ModelFile(file.span)); });
  return 0;
}
