#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ir/bytes.hpp"

namespace pumice::platform {

/// The whole of a regular file, mapped read-only. Throws FormatError with the reason.
Bytes map_file(const std::filesystem::path& path);

/// Says that these bytes will not be read again soon. If they are part of a mapped file, their
/// pages stop counting as the process's memory. They stay readable.
void release_pages(const Bytes& bytes);

/// Replaces or creates a file so that it appears whole or not at all, even to another process.
/// Throws FormatError with the reason.
void write_file(const std::filesystem::path& path, std::span<const std::byte> contents);

/// What a folder holds, as far as it can be read.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// The form to give to the standard library: on Windows, one in which the path, and that of a file
/// in it, may have more than 260 characters. The functions above take either.
std::filesystem::path unlimited(const std::filesystem::path& path);

/// A path as UTF-8, for messages.
std::string to_string(const std::filesystem::path& path);

/// Whether this is what a process left behind that was killed inside `write_file`.
bool is_abandoned_draft(const std::filesystem::path& path);

}  // namespace pumice::platform
