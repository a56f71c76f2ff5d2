#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pumice::formats {

/// `scale * symbol + offset`. A constant has no symbol and a scale of 0.
struct AffineSize {
  std::string symbol;
  int64_t scale = 0;
  int64_t offset = 0;

  bool operator==(const AffineSize&) const = default;
};

/// Parses SymPy's `srepr` text, such as "Add(Symbol('s7', integer=True), Integer(1))".
/// Only the sizes of inputs are ever read, and a call can solve only affine ones for their
/// symbols, so any other well-formed expression gives nullopt.
std::optional<AffineSize> parse_size(std::string_view text);

}  // namespace pumice::formats
