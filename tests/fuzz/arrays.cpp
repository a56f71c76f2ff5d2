// Fuzzes the reader of .npy and .npz files.

#include "formats/binary.hpp"
#include "formats/npy.hpp"
#include "fuzz.hpp"

using namespace pumice;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return fuzz::mutate_archive(
      data, size, max_size, seed,
      [](const std::string&, std::string& array, auto&) { fuzz::mutate_bytes(array); });
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<formats::Array> arrays;
  fuzz::accept_refusal([&] { arrays = formats::parse_arrays(fuzz::bytes_of(data, size)); });
  for (const auto& [name, dtype, shape, bytes] : arrays) {
    const size_t count = formats::count_elements(shape, name);
    fuzz::require(bytes.span.size() == count * size_of(dtype), "an array has its shape's bytes");
    fuzz::bytes_of(reinterpret_cast<const uint8_t*>(bytes.span.data()), bytes.span.size());
  }
  return 0;
}
