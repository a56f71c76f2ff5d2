#include "formats/zip.hpp"

#include <libdeflate.h>

#include <algorithm>
#include <new>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "ir/fail.hpp"
#include "platform/threads.hpp"

namespace pumice::formats {
namespace {

constexpr std::string_view local_magic = "PK\3\4";
constexpr std::string_view entry_magic = "PK\1\2";
constexpr std::string_view end_magic = "PK\5\6";
constexpr std::string_view end64_magic = "PK\6\6";
constexpr std::string_view locator_magic = "PK\6\7";
constexpr size_t local_size = 30;
constexpr size_t entry_size = 46;
constexpr size_t end_size = 22;
constexpr size_t locator_size = 20;
constexpr uint16_t stored = 0;
constexpr uint16_t deflated = 8;
constexpr uint16_t zip64_tag = 1;
/// In a 32-bit field: the value is in the ZIP64 extra field.
constexpr uint32_t see_zip64 = UINT32_MAX;
constexpr std::string_view directory_text = "the zip directory";

/// A cut-off .pt2 can seem to have an end: that of the sample inputs, an archive inside it.
[[noreturn]] void reject_directory() {
  fail<FormatError>("cut off or damaged: no zip directory; download or save the file again");
}

Bytes find_directory(const Bytes& file) {
  // The end record is followed only by a comment of at most 64 KiB.
  const std::string_view text = as_text(file);
  const size_t first = text.size() - std::min<size_t>(text.size(), end_size + UINT16_MAX);
  const size_t found = text.size() < end_size
                           ? std::string_view::npos
                           : text.substr(first).rfind(end_magic, text.size() - first - end_size);
  if (found == std::string_view::npos) reject_directory();
  const size_t end = first + found;
  if (end < locator_size || !has_text_at(file, end - locator_size, locator_magic)) {
    return slice(file, load<uint32_t>(file, end + 16, directory_text),
                 load<uint32_t>(file, end + 12, directory_text), directory_text);
  }
  const Bytes end64 =
      slice(file, load<uint64_t>(file, end - locator_size + 8, directory_text), directory_text);
  if (!has_text_at(end64, 0, end64_magic)) reject_directory();
  return slice(file, load<uint64_t>(end64, 48, directory_text),
               load<uint64_t>(end64, 40, directory_text), directory_text);
}

Bytes find_zip64_field(Bytes extra) {
  while (extra.span.size() >= 4) {
    const auto size = load<uint16_t>(extra, 2, directory_text);
    if (load<uint16_t>(extra, 0, directory_text) == zip64_tag) {
      return slice(extra, 4, size, directory_text);
    }
    extra = slice(extra, 4 + size, directory_text);
  }
  return {};
}

Bytes inflate(const Bytes& packed, uint64_t size, std::string_view what) {
  constexpr uint64_t best_ratio = 1032;  // DEFLATE cannot do better
  if (size / best_ratio > packed.span.size()) {
    fail<FormatError>("{} is damaged: {} bytes cannot inflate to {}", what, packed.span.size(),
                      size);
  }
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  const std::shared_ptr<std::byte[]> content(new std::byte[size]);
  if (libdeflate_deflate_decompress(inflater.get(), packed.span.data(), packed.span.size(),
                                    content.get(), size, nullptr) != LIBDEFLATE_SUCCESS) {
    fail<FormatError>("{} is damaged: it does not inflate", what);
  }
  return {{content.get(), size}, content};
}

uint32_t add_to_checksum(uint32_t checksum, const Bytes& bytes) {
  if (bytes.span.empty()) return checksum;
  return libdeflate_crc32(checksum, bytes.span.data(), bytes.span.size());
}

/// Builds a little-endian record.
class Record {
 public:
  Record& bytes(std::span<const std::byte> bytes) {
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
    return *this;
  }
  Record& text(std::string_view text) { return bytes(std::as_bytes(std::span(text))); }
  Record& u16(uint64_t value) { return put(value, 2); }
  Record& u32(uint64_t value) { return put(value, 4); }
  Record& u64(uint64_t value) { return put(value, 8); }
  size_t size() const { return bytes_.size(); }
  Bytes finish() { return own(std::move(bytes_)); }

 private:
  Record& put(uint64_t value, int size) {
    for (int i = 0; i < size; ++i) bytes_.push_back(static_cast<std::byte>(value >> (8 * i)));
    return *this;
  }
  std::vector<std::byte> bytes_;
};

constexpr uint16_t zip64_version = 45;

/// The fields that a member's local header and its directory record share.
void describe(Record& record, const ZipMember& member, uint32_t checksum, uint16_t extra_size) {
  constexpr uint16_t utf8_names = 1 << 11;
  constexpr uint16_t first_of_1980 = 0x21;
  record.u16(zip64_version).u16(utf8_names).u16(stored).u16(0).u16(first_of_1980);
  record.u32(checksum).u32(see_zip64).u32(see_zip64).u16(member.name.size()).u16(extra_size);
}

}  // namespace

bool is_zip(const Bytes& file) {
  return has_text_at(file, 0, local_magic) || has_text_at(file, 0, end_magic);
}

Zip::Zip(Bytes file) : file_(std::move(file)) {
  Bytes rest = find_directory(file_);
  while (!rest.span.empty()) {
    if (entries_.size() == limits::zip_entries) {
      fail<FormatError>("the zip archive is over the limit of {} entries", limits::zip_entries);
    }
    rest = slice(rest, add_entry(rest), directory_text);
  }
  // Entries that overlap would let a small file ask for any amount of work.
  uint64_t room = file_.span.size();
  for (const auto& [name, entry] : entries_) {
    if (entry.packed_size > room) {
      fail<FormatError>("the zip directory is damaged: its entries are larger than the file");
    }
    room -= entry.packed_size;
  }
}

uint64_t Zip::add_entry(const Bytes& record) {
  if (!has_text_at(record, 0, entry_magic)) reject_directory();
  const auto u16 = [&](size_t at) { return load<uint16_t>(record, at, directory_text); };
  const auto u32 = [&](size_t at) { return load<uint32_t>(record, at, directory_text); };
  const size_t name_size = u16(28);
  const size_t extra_size = u16(30);
  const size_t comment_size = u16(32);
  Entry entry{.flags = u16(8),
              .method = u16(10),
              .checksum = u32(16),
              .packed_size = u32(20),
              .size = u32(24),
              .offset = u32(42)};

  const Bytes extra = slice(record, entry_size + name_size, extra_size, directory_text);
  uint64_t next = 0;
  for (uint64_t* field : {&entry.size, &entry.packed_size, &entry.offset}) {
    if (*field != see_zip64) continue;
    *field = load<uint64_t>(find_zip64_field(extra), next, directory_text);
    next += sizeof(uint64_t);
  }

  std::string name(as_text(slice(record, entry_size, name_size, directory_text)));
  std::ranges::replace(name, '\\', '/');  // as some Windows tools write them
  if (!name.ends_with('/')) {
    if (!entries_.emplace(name, entry).second) {
      fail<FormatError>("the zip archive holds '{}' twice", printable(name));
    }
    names_.push_back(std::move(name));
  }
  return entry_size + name_size + extra_size + comment_size;
}

Bytes Zip::read(std::string_view name, uint64_t size_limit) {
  const std::string what = fmt::format("'{}'", printable(name));
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail<FormatError>("the archive lacks {}", what);
  Entry& entry = found->second;
  if (entry.size > size_limit) {
    fail<FormatError>("{} has {} bytes, over the limit of {}", what, entry.size, size_limit);
  }
  if (entry.size == 0 || !entry.content.span.empty()) return entry.content;
  if ((entry.flags & 1) != 0) fail<FormatError>("{} is encrypted; zip it without a password", what);
  if (entry.method != stored && entry.method != deflated) {
    fail<FormatError>("{} is compressed by zip method {}; use deflate or no compression", what,
                      entry.method);
  }

  const Bytes local = slice(file_, entry.offset, what);
  if (!has_text_at(local, 0, local_magic)) fail<FormatError>("the header of {} is damaged", what);
  const size_t start =
      local_size + load<uint16_t>(local, 26, what) + load<uint16_t>(local, 28, what);
  Bytes content = slice(local, start, entry.packed_size, what);
  if (entry.method == deflated) content = inflate(content, entry.size, what);
  // PyTorch can be told to write no checksums, and then leaves zeros.
  if (content.span.size() != entry.size ||
      (entry.checksum != 0 && add_to_checksum(0, content) != entry.checksum)) {
    fail<FormatError>("{} is damaged: its checksum is wrong; download or save the file again",
                      what);
  }
  entry.content = content;
  return content;
}

void Zip::verify(std::string_view folder) {
  std::vector<std::string_view> names;
  size_t bytes = 0;
  for (const auto& [name, entry] : entries_) {
    if (!name.starts_with(folder) || entry.method != stored) continue;
    names.push_back(name);
    bytes += entry.packed_size;
  }
  platform::in_threads(names.size(), platform::threads_for(bytes),
                       [&](size_t i) { read(names[i]); });
}

// Always ZIP64, so that the path which large files take is the one that every test takes.
Bytes make_zip(const std::vector<ZipMember>& members) {
  Record file;
  Record directory;
  for (const ZipMember& member : members) {
    if (member.name.size() > UINT16_MAX) fail<InputError>("a name is too long for a zip archive");
    uint32_t checksum = 0;
    uint64_t size = 0;
    for (const Bytes& part : member.parts) {
      checksum = add_to_checksum(checksum, part);
      size += part.span.size();
    }
    describe(directory.text(entry_magic).u16(zip64_version), member, checksum, 28);
    directory.u16(0).u16(0).u16(0).u32(0).u32(see_zip64).text(member.name);
    directory.u16(zip64_tag).u16(24).u64(size).u64(size).u64(file.size());

    describe(file.text(local_magic), member, checksum, 20);
    file.text(member.name).u16(zip64_tag).u16(16).u64(size).u64(size);
    for (const Bytes& part : member.parts) file.bytes(part.span);
  }
  const uint64_t start = file.size();
  const uint64_t size = directory.size();
  file.bytes(directory.finish().span);

  // NumPy recognises an empty archive only by a plain end record at its start.
  if (!members.empty()) {
    file.text(end64_magic).u64(44).u16(zip64_version).u16(zip64_version).u32(0).u32(0);
    file.u64(members.size()).u64(members.size()).u64(size).u64(start);
    file.text(locator_magic).u32(0).u64(start + size).u32(1);
  }
  const uint64_t count = std::min<uint64_t>(members.size(), UINT16_MAX);
  file.text(end_magic).u16(0).u16(0).u16(count).u16(count);
  file.u32(std::min<uint64_t>(size, see_zip64)).u32(std::min<uint64_t>(start, see_zip64)).u16(0);
  return file.finish();
}

}  // namespace pumice::formats
