// Fuzzes the readers of .pte and .ptd files. FlatBuffers have no checksums, so plain mutations
// reach it all.

#include "formats/model.hpp"
#include "formats/pte/data.hpp"
#include "fuzz.hpp"

using namespace pumice;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes file = fuzz::bytes_of(data, size);
  fuzz::accept_refusal([&] { fuzz::check(formats::parse_model(file)); });
  fuzz::accept_refusal([&] {
    for (const auto& [name, bytes] : formats::pte::parse_data_file(file)) {
      if (bytes.span.empty()) continue;
      [[maybe_unused]] const volatile std::byte touched = bytes.span.back();
    }
  });
  return 0;
}
