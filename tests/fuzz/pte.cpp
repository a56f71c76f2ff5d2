// Fuzzes the reader of .pte files. FlatBuffers have no checksums, so plain mutations reach it all.

#include "formats/model.hpp"
#include "fuzz.hpp"

using namespace pumice;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::accept_refusal([&] { fuzz::check(formats::parse_model(fuzz::bytes_of(data, size))); });
  return 0;
}
