#pragma once

#include "formats/zip.hpp"
#include "ir/bytes.hpp"

// Says what a file that is no model is instead, and what to do about it.
namespace pumice::formats {

[[noreturn]] void reject_file(const Bytes& file);
[[noreturn]] void reject_archive(const Zip& zip);

/// Throws for what a failed download leaves: a Git LFS pointer or a web page.
void reject_placeholder(const Bytes& file);

}  // namespace pumice::formats
