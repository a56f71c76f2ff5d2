#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "ir/bytes.hpp"
#include "ir/dtype.hpp"

namespace pumice::formats {

/// Dense, row-major and little-endian, whatever the file had.
struct Array {
  /// Empty for a .npy file.
  std::string name;
  DType dtype = DType::float32;
  std::vector<int64_t> shape;
  Bytes bytes;
};

/// The one array of a .npy file or all those of a .npz, told apart by content.
/// Unsigned integers of 16 bits and more become int64.
std::vector<Array> read_arrays(const std::filesystem::path& path);

/// The same for a file that is already in memory.
std::vector<Array> parse_arrays(const Bytes& file);

/// These files appear whole or not at all. NumPy has no bfloat16, so it is widened to float32.
void write_npy(const std::filesystem::path& path, const Array& array);
void write_npz(const std::filesystem::path& path, std::span<const Array> arrays);

}  // namespace pumice::formats
