#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/bytes.hpp"

// ZIP and ZIP64. General zip libraries copy what they read, while weights must stay where they
// are mapped, so the directory is read here and only inflation and checksums are libdeflate's.
namespace pumice::formats {

bool is_zip(const Bytes& file);

class Zip {
 public:
  explicit Zip(Bytes file);

  /// In the order of the archive's directory, without folders.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }

  /// An entry's verified content: a part of the file, unless it was compressed.
  /// Reading it again gives the same bytes.
  Bytes read(std::string_view name, uint64_t size_limit = UINT64_MAX);
  /// Verifies the uncompressed entries under a folder side by side, ahead of reading them.
  void verify(std::string_view folder);

 private:
  struct Entry {
    uint16_t flags = 0;
    uint16_t method = 0;
    uint32_t checksum = 0;
    uint64_t packed_size = 0;
    uint64_t size = 0;
    uint64_t offset = 0;
    Bytes content;
  };
  /// Returns the length of the directory record.
  uint64_t add_entry(const Bytes& record);

  Bytes file_;
  std::vector<std::string> names_;
  std::map<std::string, Entry, std::less<>> entries_;
};

/// A file to store in an archive: the concatenation of `parts`.
struct ZipMember {
  std::string name;
  std::vector<Bytes> parts;
};

/// An uncompressed archive.
Bytes make_zip(const std::vector<ZipMember>& members);

}  // namespace pumice::formats
