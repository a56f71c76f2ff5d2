#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "shader/compile.hpp"

namespace pumice::shader {

/// Bytes kept on disk between runs, a file per entry, shared by threads and processes.
/// It never fails: a damaged entry is a missing one, and what cannot be written is not kept.
class Cache {
 public:
  static constexpr int64_t default_capacity = int64_t{256} << 20;

  /// Without a folder it keeps nothing.
  explicit Cache(std::optional<std::filesystem::path> folder, int64_t capacity = default_capacity);

  /// `key` may be long: only its hash is stored.
  std::optional<std::vector<std::byte>> find(std::string_view key) const;
  /// False if it could not be kept.
  bool store(std::string_view key, std::span<const std::byte> value);

  /// If entries were stored and the folder is over capacity, removes those least recently used.
  void trim();

 private:
  std::optional<std::filesystem::path> folder_;
  int64_t capacity_;
  std::atomic<bool> stored_ = false;
};

/// `compile`, through the cache.
Spirv compile(std::string_view source, Tier tier, Cache& cache);

}  // namespace pumice::shader
