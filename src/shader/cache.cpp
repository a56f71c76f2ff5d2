#include "shader/cache.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>

#include "ir/fail.hpp"
#include "platform/file.hpp"
#include "shader/digest.hpp"

namespace pumice::shader {
namespace {

namespace fs = std::filesystem;

// The number is the format's version. Only such files, and drafts of them, are ever removed.
constexpr std::string_view extension = ".pumice1";

fs::path file_for(const fs::path& folder, Digest key) {
  return folder / fmt::format("{:016x}{:016x}{}", key[0], key[1], extension);
}

/// Marks a use for `trim`, though no more than once an hour, as it is a write.
void touch(const fs::path& path) {
  std::error_code error;
  const auto now = fs::file_time_type::clock::now();
  const auto last = fs::last_write_time(path, error);
  if (!error && last < now - std::chrono::hours(1)) fs::last_write_time(path, now, error);
}

}  // namespace

Cache::Cache(std::optional<fs::path> folder, int64_t capacity)
    : folder_(std::move(folder)), capacity_(capacity) {
  if (folder_) folder_ = platform::unlimited(*folder_);
}

// An entry is its value followed by a checksum. The key seeds that, so a renamed entry fails too.
std::optional<std::vector<std::byte>> Cache::find(std::string_view key) const {
  if (!folder_) return std::nullopt;
  const Digest name = digest(key);
  const fs::path path = file_for(*folder_, name);
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size < sizeof(Digest) || size > uintmax_t(capacity_)) return std::nullopt;

  std::vector<std::byte> value(size - sizeof(Digest));
  Digest checksum{};
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(value.data()), std::streamsize(value.size()));
  file.read(reinterpret_cast<char*>(checksum.data()), sizeof(checksum));
  if (!file || checksum != digest(value, name)) return std::nullopt;
  touch(path);
  return value;
}

bool Cache::store(std::string_view key, std::span<const std::byte> value) {
  if (!folder_) return false;
  const Digest name = digest(key);
  const Digest checksum = digest(value, name);
  std::vector<std::byte> entry(value.size() + sizeof(checksum));
  std::ranges::copy(value, entry.begin());
  std::memcpy(&entry[value.size()], checksum.data(), sizeof(checksum));
  std::error_code error;
  fs::create_directories(*folder_, error);
  try {
    platform::write_file(file_for(*folder_, name), entry);
    stored_ = true;
    return true;
  } catch (const FormatError&) {
    // A read-only or full disk only makes the next load slower.
    return false;
  }
}

void Cache::trim() {
  if (!folder_ || !stored_.exchange(false)) return;
  struct Entry {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  int64_t total = 0;
  std::error_code error;
  for (const fs::path& path : platform::list_folder(*folder_)) {
    // Another process may remove the file meanwhile.
    std::error_code gone;
    if (platform::is_abandoned_draft(path)) fs::remove(path, gone);
    if (path.extension() != extension) continue;
    const uintmax_t bytes = fs::file_size(path, gone);
    if (gone) continue;
    entries.push_back({{}, int64_t(bytes), path});
    total += int64_t(bytes);
  }
  if (total <= capacity_) return;
  for (Entry& entry : entries) entry.used = fs::last_write_time(entry.path, error);
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    // Going well under the capacity spares the next loads this work.
    if (total <= capacity_ / 4 * 3) break;
    fs::remove(entry.path, error);
    total -= entry.bytes;
  }
}

Spirv compile(std::string_view source, Tier tier, Cache& cache) {
  const std::string key = fmt::format("{} {}\n{}", compiler_version(), int(tier), source);
  if (const auto bytes = cache.find(key); bytes && !bytes->empty() && bytes->size() % 4 == 0) {
    Spirv spirv(bytes->size() / 4);
    std::memcpy(spirv.data(), bytes->data(), bytes->size());
    return spirv;
  }
  Spirv spirv = compile(source, tier);
  cache.store(key, std::as_bytes(std::span(spirv)));
  return spirv;
}

}  // namespace pumice::shader
