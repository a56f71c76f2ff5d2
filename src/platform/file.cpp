#include "platform/file.hpp"

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <random>
#include <system_error>

#include "ir/fail.hpp"

#if defined(_WIN32)
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace pumice::platform {
namespace {

namespace fs = std::filesystem;

/// The deleter of a mapping's owner. Its type tells a mapping from other memory.
struct Unmap {
  size_t size = 0;

  void operator()(const void* address) const {
#if defined(_WIN32)
    UnmapViewOfFile(address);
#else
    munmap(const_cast<void*>(address), size);
#endif
  }
};

#if defined(_WIN32)
const void* map(const fs::path& path, size_t size, std::error_code& error) {
  const auto note_error = [&] { error = {int(GetLastError()), std::system_category()}; };
  HANDLE file = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                            nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (file == INVALID_HANDLE_VALUE) {
    note_error();
    return nullptr;
  }
  HANDLE mapping = CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
  const void* address = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size) : nullptr;
  if (address == nullptr) note_error();
  if (mapping != nullptr) CloseHandle(mapping);
  CloseHandle(file);
  return address;
}
#else
const void* map(const fs::path& path, size_t size, std::error_code& error) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* address = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (address == MAP_FAILED) error = {errno, std::generic_category()};
  if (file >= 0) close(file);
  return address;
}
#endif

std::error_code write_plainly(const fs::path& path, std::span<const std::byte> contents) {
  errno = 0;
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(contents.data()), std::streamsize(contents.size()));
  file.close();
  if (file) return {};
  return {errno != 0 ? errno : EIO, std::generic_category()};
}

}  // namespace

std::string to_string(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

Bytes map_file(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!error && !fs::is_regular_file(status)) {
    fail<FormatError>("cannot read '{}': it is {}", to_string(path),
                      fs::is_directory(status) ? "a folder" : "not a regular file");
  }
  const uintmax_t size = error ? 0 : fs::file_size(path, error);
  if (!error && size > SIZE_MAX) error = std::make_error_code(std::errc::file_too_large);
  const void* address = error || size == 0 ? nullptr : map(path, size, error);
  if (error) fail<FormatError>("cannot read '{}': {}", to_string(path), error.message());
  if (size == 0) return {};
  return {{static_cast<const std::byte*>(address), size},
          std::shared_ptr<const void>(address, Unmap{size})};
}

void release_pages(const Bytes& bytes) {
  if (std::get_deleter<Unmap>(bytes.owner) == nullptr || bytes.span.empty()) return;
  auto* start = const_cast<std::byte*>(bytes.span.data());
#if defined(_WIN32)
  // Unlocking pages that are not locked takes them out of the working set.
  VirtualUnlock(start, bytes.span.size());
#else
  const size_t lead = reinterpret_cast<uintptr_t>(start) % size_t(sysconf(_SC_PAGESIZE));
  madvise(start - lead, bytes.span.size() + lead, MADV_DONTNEED);
#endif
}

bool is_abandoned_draft(const fs::path& path) {
  const std::string name = to_string(path.filename());
  if (name.size() != 25 || !name.starts_with('.') || !name.ends_with(".partial")) return false;
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(path, error);
  return !error && written < fs::file_time_type::clock::now() - std::chrono::hours(1);
}

void write_file(const fs::path& path, std::span<const std::byte> contents) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    // Renaming would replace a pipe or a device such as /dev/null.
    error = write_plainly(path, contents);
  } else {
    // A link stays, and the file that it names is replaced.
    const fs::path linked = fs::canonical(path, error);
    const fs::path& target = error ? path : linked;
    std::random_device random;
    const fs::path partial =
        target.parent_path() / fmt::format(".{:08x}{:08x}.partial", random(), random());
    error = write_plainly(partial, contents);
    if (!error) fs::rename(partial, target, error);
    std::error_code ignored;
    if (error) fs::remove(partial, ignored);
  }
  if (error) fail<FormatError>("cannot write '{}': {}", to_string(path), error.message());
}

}  // namespace pumice::platform
