#include "formats/sympy.hpp"

#include <cstdlib>

#include "formats/limits.hpp"
#include "formats/scanner.hpp"
#include "ir/fail.hpp"

namespace pumice::formats {
namespace {

using Size = std::optional<AffineSize>;

int64_t bounded(int64_t value) {
  if (value > limits::elements || value < -limits::elements) {
    fail<FormatError>("a size expression is over the limit of {}", limits::elements);
  }
  return value;
}

int64_t times(int64_t a, int64_t b) {
  const bool fits = b == 0 || std::abs(a) <= limits::elements / std::abs(b);
  return bounded(fits ? a * b : INT64_MAX);
}

AffineSize affine(const std::string& symbol, int64_t scale, int64_t offset) {
  return {scale == 0 ? "" : symbol, bounded(scale), bounded(offset)};
}

Size add(const Size& a, const Size& b) {
  if (!a || !b || (a->scale != 0 && b->scale != 0 && a->symbol != b->symbol)) return {};
  return affine(a->scale != 0 ? a->symbol : b->symbol, a->scale + b->scale, a->offset + b->offset);
}

Size multiply(const Size& a, const Size& b) {
  if (!a || !b || (a->scale != 0 && b->scale != 0)) return {};
  if (b->scale != 0) return multiply(b, a);
  return affine(a->symbol, times(a->scale, b->offset), times(a->offset, b->offset));
}

Size parse(Scanner& scanner, int depth) {
  if (depth > limits::nesting) {
    fail<FormatError>("a size expression is over the limit of {} levels", limits::nesting);
  }
  if (scanner.peek() == '\'') {
    scanner.quoted();
    return {};
  }
  const std::string_view head = scanner.word();
  if (scanner.accept('=')) return parse(scanner, depth + 1);
  if (!scanner.accept('(')) return {};

  Size result;
  if (head == "Integer") {
    result = affine("", 0, scanner.integer());
  } else if (head == "Symbol") {
    result = affine(std::string(scanner.quoted()), 1, 0);
    while (scanner.accept(',')) parse(scanner, depth + 1);  // assumptions, such as integer=True
  } else {
    result = parse(scanner, depth + 1);
    while (scanner.accept(',')) {
      const Size next = parse(scanner, depth + 1);
      result = head == "Add" ? add(result, next) : head == "Mul" ? multiply(result, next) : Size();
    }
    if (head != "Add" && head != "Mul") result.reset();
  }
  scanner.expect(')');
  return result;
}

}  // namespace

std::optional<AffineSize> parse_size(std::string_view text) {
  Scanner scanner(text, "a size expression");
  Size size = parse(scanner, 0);
  scanner.expect_end();
  return size;
}

}  // namespace pumice::formats
