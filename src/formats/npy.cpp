#include "formats/npy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "formats/binary.hpp"
#include "formats/mistakes.hpp"
#include "formats/scanner.hpp"
#include "formats/zip.hpp"
#include "ir/fail.hpp"
#include "platform/file.hpp"

namespace pumice::formats {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct ElementType {
  std::string_view code;
  DType dtype;
  /// In the file. Less than the dtype's for unsigned integers that are widened.
  size_t size;
};

constexpr auto element_types = std::to_array<ElementType>({
    {"f4", DType::float32, 4},
    {"f2", DType::float16, 2},
    {"f8", DType::float64, 8},
    {"i8", DType::int64, 8},
    {"i4", DType::int32, 4},
    {"i2", DType::int16, 2},
    {"i1", DType::int8, 1},
    {"u1", DType::uint8, 1},
    {"b1", DType::boolean, 1},
    {"c8", DType::complex64, 8},
    {"c16", DType::complex128, 16},
    {"u2", DType::int64, 2},
    {"u4", DType::int64, 4},
    {"u8", DType::int64, 8},
});

struct Header {
  ElementType type;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

void parse_descr(Scanner& scanner, Header& header) {
  std::string_view code = scanner.peek() == '[' ? "structured" : scanner.quoted();
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const auto type = std::ranges::find(element_types, code, &ElementType::code);
  if (type == element_types.end()) {
    fail<FormatError>("the array's dtype is '{}'; save an array of numbers or bools",
                      code == "O" ? "object" : printable(code));
  }
  header.type = *type;
}

Header parse_header(std::string_view text) {
  Scanner scanner(text, "the array's header");
  Header header{};
  bool has_shape = false;
  scanner.expect('{');
  while (!scanner.accept('}')) {
    const std::string_view key = scanner.quoted();
    scanner.expect(':');
    if (key == "descr") {
      parse_descr(scanner, header);
    } else if (key == "fortran_order") {
      const std::string_view word = scanner.word();
      if (word != "True" && word != "False") scanner.reject();
      header.fortran_order = word == "True";
    } else if (key == "shape" && !has_shape) {
      has_shape = true;
      for (scanner.expect('('); !scanner.accept(')'); scanner.accept(',')) {
        header.shape.push_back(scanner.integer());
      }
    } else {
      scanner.reject();
    }
    scanner.accept(',');
  }
  if (!has_shape || header.type.code.empty()) scanner.reject();
  return header;
}

/// Copies elements into row-major order, little-endian and at their dtype's width.
Bytes normalise(const Header& header, const Bytes& data, size_t count) {
  const size_t width = header.type.size;
  const size_t part_width = is_complex(header.type.dtype) ? width / 2 : width;
  const size_t new_width = size_of(header.type.dtype);
  const std::vector<int64_t> strides = row_major_strides(header.shape);
  std::vector<std::byte> result(count * new_width);
  std::vector<int64_t> index(header.shape.size());
  size_t target = 0;
  for (size_t source = 0; source < count; ++source) {
    const auto element = data.span.subspan(source * width, width);
    std::byte* place = &result[(header.fortran_order ? target : source) * new_width];
    std::ranges::copy(element, place);
    for (size_t at = 0; header.big_endian && at < width; at += part_width) {
      std::reverse(place + at, place + at + part_width);
    }
    if (header.type.code == "u8" && place[width - 1] >= std::byte{0x80}) {
      fail<FormatError>("the array holds a uint64 value that does not fit in int64");
    }
    for (size_t d = 0; header.fortran_order && d < index.size(); ++d) {
      target += strides[d];
      if (++index[d] < header.shape[d]) break;
      target -= strides[d] * std::exchange(index[d], 0);
    }
  }
  return own(std::move(result));
}

Array parse_npy(const Bytes& file, std::string name) {
  constexpr std::string_view what = "the array's header";
  const auto version = load<uint8_t>(file, 6, what);
  if (version < 1 || version > 3) fail<FormatError>(".npy version {} is unknown", version);
  const size_t start = version == 1 ? 10 : 12;
  const size_t size = version == 1 ? load<uint16_t>(file, 8, what) : load<uint32_t>(file, 8, what);
  const Header header = parse_header(as_text(slice(file, start, size, what)));

  const size_t count = count_elements(header.shape, "the array");
  const Bytes data = slice(file, start + size, count * header.type.size, "the array's data");
  const bool is_unsigned = header.type.code.starts_with('u') && header.type.size > 1;
  const bool is_plain = !header.big_endian && !header.fortran_order && !is_unsigned;
  return {std::move(name), header.type.dtype, header.shape,
          is_plain ? data : normalise(header, data, count)};
}

std::vector<Array> parse_npz(const Bytes& file) {
  constexpr std::string_view ending = ".npy";
  Zip zip(file);
  std::vector<Array> arrays;
  for (const std::string& name : zip.names()) {
    if (name.starts_with("__MACOSX/")) continue;
    const Bytes entry = name.ends_with(ending) ? zip.read(name) : Bytes();
    if (!has_text_at(entry, 0, magic)) {
      fail<FormatError>("'{}' in it is no NumPy array; save inputs with numpy.save or numpy.savez",
                        printable(name));
    }
    arrays.push_back(parse_npy(entry, name.substr(0, name.size() - ending.size())));
  }
  return arrays;
}

Bytes make_header(DType dtype, std::span<const int64_t> shape) {
  constexpr size_t alignment = 64;
  constexpr size_t start = 10;
  const ElementType& type = *std::ranges::find(element_types, dtype, &ElementType::dtype);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 type.size == 1 ? '|' : '<', type.code, fmt::join(shape, ", "),
                                 shape.size() == 1 ? "," : "");
  text.append(alignment - 1 - (start + text.size()) % alignment, ' ').push_back('\n');
  const std::string prefix = {1, 0, static_cast<char>(text.size()),
                              static_cast<char>(text.size() >> 8)};
  text = std::string(magic) + prefix + text;
  const auto bytes = std::as_bytes(std::span(text));
  return own({bytes.begin(), bytes.end()});
}

/// A bfloat16 is the upper half of a float32.
Bytes widen_bfloat16(const Bytes& bytes) {
  std::vector<std::byte> wide(bytes.span.size() * 2);
  for (size_t i = 0; i + 1 < bytes.span.size(); i += 2) {
    std::ranges::copy(bytes.span.subspan(i, 2), &wide[2 * i + 2]);
  }
  return own(std::move(wide));
}

/// The header and the elements.
std::vector<Bytes> npy_parts(const Array& array) {
  const bool widen = array.dtype == DType::bfloat16;
  return {make_header(widen ? DType::float32 : array.dtype, array.shape),
          widen ? widen_bfloat16(array.bytes) : array.bytes};
}

}  // namespace

std::vector<Array> parse_arrays(const Bytes& file) {
  if (has_text_at(file, 0, magic)) return {parse_npy(file, "")};
  if (is_zip(file)) return parse_npz(file);
  reject_placeholder(file);
  fail<FormatError>("this is no .npy or .npz file; save inputs with numpy.save or numpy.savez");
}

std::vector<Array> read_arrays(const std::filesystem::path& path) {
  std::vector<Array> arrays;
  read_file(path, [&](const Bytes& file) { arrays = parse_arrays(file); });
  return arrays;
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  std::vector<std::byte> file;
  for (const Bytes& part : npy_parts(array))
    file.insert(file.end(), part.span.begin(), part.span.end());
  platform::write_file(path, file);
}

void write_npz(const std::filesystem::path& path, std::span<const Array> arrays) {
  std::vector<ZipMember> members;
  for (const Array& array : arrays) members.push_back({array.name + ".npy", npy_parts(array)});
  platform::write_file(path, make_zip(members).span);
}

}  // namespace pumice::formats
