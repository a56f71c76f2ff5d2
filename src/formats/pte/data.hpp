#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "formats/pte/flat.hpp"

namespace pumice::formats::pte {

using NamedData = std::map<std::string, Bytes, std::less<>>;

/// What a .ptd file holds.
NamedData parse_data_file(const Bytes& file);

/// A program and the data that goes with it: after its FlatBuffer, or in .ptd files beside it.
class Data {
 public:
  /// `path` is where the file lies, or empty.
  Data(const Bytes& file, std::filesystem::path path);

  const Flat<fb::Program>& program() const { return program_; }
  Bytes blob(const fb::Delegate& delegate) const;
  /// From the start of a tensor's saved contents on.
  Bytes contents(const fb::Tensor& tensor);
  Bytes named(std::string_view key);

 private:
  Bytes segment(uint64_t index) const;
  Bytes inline_bytes(const fb::Blob& blob) const;
  void read_data_files();

  Flat<fb::Program> program_;
  Bytes segments_;
  std::filesystem::path path_;
  NamedData named_;
  std::optional<std::map<std::filesystem::path, NamedData>> data_files_;
};

/// Memory for a buffer that the model writes to: zeros, which cost nothing until they are read.
Bytes zeros(size_t size);
Bytes copy_of(const Bytes& bytes);

}  // namespace pumice::formats::pte
