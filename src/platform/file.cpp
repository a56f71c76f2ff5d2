#include "platform/file.hpp"

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <random>
#include <system_error>

#include "ir/fail.hpp"
#include "platform/windows.hpp"

#if !defined(_WIN32)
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

void replace_file(const fs::path& draft, const fs::path& target, std::error_code& error) {
  fs::rename(draft, target, error);
#if defined(_WIN32)
  // Windows refuses while another process, such as a virus scanner, has either file open.
  for (int tries = 0; error && tries < 10; ++tries) {
    Sleep(20);
    fs::rename(draft, target, error);
  }
#endif
}

}  // namespace

#if defined(_WIN32)
fs::path unlimited(const fs::path& path) {
  // It leaves room for the names that Pumice adds to a folder's.
  constexpr size_t short_enough = 160;
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  full.resize(GetFullPathNameW(path.c_str(), DWORD(full.size()), full.data(), nullptr));
  if (full.size() <= short_enough || full.starts_with(LR"(\\?\)")) return path;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

// MinGW's directory_iterator takes no long path in any form.
std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> paths;
  WIN32_FIND_DATAW entry;
  const HANDLE search = FindFirstFileW((unlimited(folder) / L"*").c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) return paths;
  do {
    const std::wstring_view name = entry.cFileName;
    if (name != L"." && name != L"..") paths.push_back(folder / name);
  } while (FindNextFileW(search, &entry));
  FindClose(search);
  return paths;
}
#else
fs::path unlimited(const fs::path& path) { return path; }

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    paths.push_back(it->path());
  }
  return paths;
}
#endif

std::string to_string(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

Bytes map_file(const fs::path& path) {
  std::error_code error;
  const fs::path file = unlimited(path);
  const fs::file_status status = fs::status(file, error);
  if (!error && !fs::is_regular_file(status)) {
    fail<FormatError>("cannot read '{}': it is {}", to_string(path),
                      fs::is_directory(status) ? "a folder" : "not a regular file");
  }
  const uintmax_t size = error ? 0 : fs::file_size(file, error);
  if (!error && size > SIZE_MAX) error = std::make_error_code(std::errc::file_too_large);
  const void* address = error || size == 0 ? nullptr : map(file, size, error);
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
  const fs::file_time_type written = fs::last_write_time(unlimited(path), error);
  return !error && written < fs::file_time_type::clock::now() - std::chrono::hours(1);
}

void write_file(const fs::path& path, std::span<const std::byte> contents) {
  std::error_code error;
  const fs::path file = unlimited(path);
  const fs::file_status status = fs::status(file, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    // Renaming would replace a pipe or a device such as /dev/null.
    error = write_plainly(file, contents);
  } else {
    // A link stays, and the file that it names is replaced.
    const fs::path linked = fs::canonical(file, error);
    const fs::path target = error ? file : unlimited(linked);
    std::random_device random;
    const fs::path partial =
        target.parent_path() / fmt::format(".{:08x}{:08x}.partial", random(), random());
    error = write_plainly(partial, contents);
    if (!error) replace_file(partial, target, error);
    std::error_code ignored;
    if (error) fs::remove(partial, ignored);
  }
  if (error) fail<FormatError>("cannot write '{}': {}", to_string(path), error.message());
}

}  // namespace pumice::platform
