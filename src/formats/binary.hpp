#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/bytes.hpp"
#include "ir/dtype.hpp"

// Checked access to untrusted bytes. Every failure is a FormatError that names `what`.
namespace pumice::formats {

static_assert(std::endian::native == std::endian::little, "files are read in place");

/// The `size` bytes at `offset`.
Bytes slice(const Bytes& bytes, uint64_t offset, uint64_t size, std::string_view what);
/// Everything from `offset` on.
Bytes slice(const Bytes& bytes, uint64_t offset, std::string_view what);

template <class T>
T load(const Bytes& bytes, uint64_t offset, std::string_view what) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof(T), what).span.data(), sizeof(T));
  return value;
}

std::string_view as_text(const Bytes& bytes);
bool has_text_at(const Bytes& bytes, size_t offset, std::string_view text);
Bytes own(std::vector<std::byte> bytes);

/// The product of `sizes`, which are checked against the limits on rank and elements.
int64_t count_elements(std::span<const int64_t> sizes, std::string_view what);
/// Row-major strides, for sizes that count_elements accepts.
std::vector<int64_t> row_major_strides(std::span<const int64_t> sizes);
/// The part of `storage` from the first to the last element of a strided view.
Bytes strided_view(const Bytes& storage, DType dtype, std::span<const int64_t> sizes,
                   std::span<const int64_t> strides, int64_t offset, std::string_view what);

/// A short ASCII form of text from a file, safe to print.
std::string printable(std::string_view text);

/// Maps a file and hands it to `read`. Errors come out with the file's name in front.
void read_file(const std::filesystem::path& path, const std::function<void(const Bytes&)>& read);
/// The same for one that is in memory already.
void read_named(std::string_view name, const Bytes& file,
                const std::function<void(const Bytes&)>& read);

}  // namespace pumice::formats
