#include "formats/binary.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <new>

#include "formats/limits.hpp"
#include "ir/fail.hpp"
#include "platform/file.hpp"

namespace pumice::formats {

Bytes slice(const Bytes& bytes, uint64_t offset, uint64_t size, std::string_view what) {
  if (offset > bytes.span.size() || size > bytes.span.size() - offset) {
    fail<FormatError>(
        "cut off or damaged: {} needs {} bytes at offset {}, but there are only {}; "
        "download or save the file again",
        what, size, offset, bytes.span.size());
  }
  return {bytes.span.subspan(offset, size), bytes.owner};
}

Bytes slice(const Bytes& bytes, uint64_t offset, std::string_view what) {
  return slice(bytes, offset, bytes.span.size() - std::min<uint64_t>(offset, bytes.span.size()),
               what);
}

std::string_view as_text(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.span.data()), bytes.span.size()};
}

bool has_text_at(const Bytes& bytes, size_t offset, std::string_view text) {
  return offset <= bytes.span.size() && as_text(bytes).substr(offset).starts_with(text);
}

Bytes own(std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {*owner, owner};
}

int64_t count_elements(std::span<const int64_t> sizes, std::string_view what) {
  if (sizes.size() > limits::rank) {
    fail<FormatError>("{} has {} dimensions, over the limit of {}", what, sizes.size(),
                      limits::rank);
  }
  // Zeros are left out of the check, so that the strides of an empty tensor cannot overflow.
  int64_t product = 1;
  for (int64_t size : sizes) {
    if (size < 0) fail<FormatError>("{} has a negative size: {}", what, sizes);
    if (size > limits::elements / product) {
      fail<FormatError>("{} has sizes {}, over the limit of {} elements", what, sizes,
                        limits::elements);
    }
    product *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(sizes, 0) > 0 ? 0 : product;
}

std::vector<int64_t> row_major_strides(std::span<const int64_t> sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t d = sizes.size(); d-- > 1;) {
    strides[d - 1] = strides[d] * std::max<int64_t>(sizes[d], 1);
  }
  return strides;
}

Bytes strided_view(const Bytes& storage, DType dtype, std::span<const int64_t> sizes,
                   std::span<const int64_t> strides, int64_t offset, std::string_view what) {
  const int64_t count = count_elements(sizes, what);
  bool valid = strides.size() == sizes.size() && offset >= 0 && offset <= limits::elements;
  int64_t extent = 1;
  for (size_t d = 0; valid && d < sizes.size(); ++d) {
    const int64_t steps = std::max<int64_t>(sizes[d] - 1, 0);
    valid = strides[d] >= 0 && strides[d] <= limits::elements / std::max<int64_t>(steps, 1);
    if (valid) extent += steps * strides[d];
  }
  if (!valid) {
    fail<FormatError>("{} has impossible strides {} or offset {} for sizes {}", what, strides,
                      offset, sizes);
  }
  if (count == 0) return {};
  return slice(storage, offset * size_of(dtype), extent * size_of(dtype), what);
}

std::string printable(std::string_view text) {
  constexpr size_t longest = 200;
  std::string result(text.substr(0, longest));
  std::ranges::replace_if(result, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > longest ? result + "..." : result;
}

void read_file(const std::filesystem::path& path, const std::function<void(const Bytes&)>& read) {
  const std::string name = platform::to_string(path);
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    fail<FormatError>("{}: this is a folder; give the path of a file", name);
  }
  const Bytes file = platform::map_file(path);
  if (file.span.empty()) {
    fail<FormatError>("{}: the file is empty; download or save it again", name);
  }
  read_named(name, file, read);
}

void read_named(std::string_view name, const Bytes& file,
                const std::function<void(const Bytes&)>& read) {
  try {
    read(file);
  } catch (const FormatError& error) {
    fail<FormatError>("{}: {}", name, error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", name, error.what());
  } catch (const std::bad_alloc&) {
    fail<FormatError>("{}: reading it needs more memory than there is", name);
  }
}

}  // namespace pumice::formats
