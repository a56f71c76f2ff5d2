#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

// Between Python's text and the library's, in which a file's name may be any bytes.
namespace pumice::python {

namespace nb = nanobind;

/// `str(object)` in UTF-8, with the bytes that Python stands in for by surrogates.
inline std::string text_of(nb::handle object) {
  const nb::bytes bytes(nb::str(object).attr("encode")("utf-8", "surrogateescape"));
  return {bytes.c_str(), bytes.size()};
}

/// For a message. Bytes that are not UTF-8 are escaped, as in "caf\xe9".
inline nb::str readable(std::string_view text) {
  return nb::str(nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace"));
}

}  // namespace pumice::python
