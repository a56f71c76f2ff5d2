#pragma once

#include <libdeflate.h>

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>

inline std::string big_endian(uint32_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

inline std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size()) + body + big_endian(libdeflate_crc32(0, body.data(), body.size()));
}

/// The pixels are RGBA in 8 bits, row by row.
inline void write_png(const std::string& path, const void* pixels, uint32_t width,
                      uint32_t height) {
  std::string rows;
  for (size_t y = 0; y < height; ++y) {
    // Each row starts with its filter, which is none.
    rows += '\0';
    rows.append(static_cast<const char*>(pixels) + y * width * 4, size_t{width} * 4);
  }
  std::string packed(libdeflate_zlib_compress_bound(nullptr, rows.size()), 0);
  libdeflate_compressor* compressor = libdeflate_alloc_compressor(6);
  packed.resize(
      libdeflate_zlib_compress(compressor, rows.data(), rows.size(), packed.data(), packed.size()));
  libdeflate_free_compressor(compressor);

  const std::string rgba_in_8_bits{8, 6, 0, 0, 0};
  std::ofstream file(path, std::ios::binary);
  file << "\x89PNG\r\n\x1a\n"
       << png_chunk("IHDR", big_endian(width) + big_endian(height) + rgba_in_8_bits)
       << png_chunk("IDAT", packed) << png_chunk("IEND", "");
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}
