#pragma once

#include <cstddef>
#include <cstdint>

// What a file may ask for. Each is far above any real model; docs/limits.md lists them.
namespace pumice::formats::limits {

constexpr size_t rank = 16;
constexpr size_t nodes = 250'000;
constexpr size_t values = 2'000'000;
/// Arguments of all nodes together, counting each item of a list.
constexpr size_t arguments = 10'000'000;
constexpr size_t symbols = 1024;
constexpr size_t methods = 256;
/// Of branches and loops within each other.
constexpr size_t subgraph_depth = 12;
/// Of one tensor. It also keeps every product of sizes, strides and element sizes within int64.
constexpr int64_t elements = int64_t{1} << 40;

/// Levels of JSON, of size expressions and of lists.
constexpr int nesting = 128;
constexpr size_t json_bytes = size_t{512} << 20;
constexpr size_t json_values = 20'000'000;
/// Of a name, a size expression or a .npy header.
constexpr size_t text_bytes = 65'536;
/// Of the pickle that describes a weight of a tensor subclass, without its elements.
constexpr size_t pickle_bytes = size_t{1} << 20;
constexpr size_t zip_entries = 1'000'000;

}  // namespace pumice::formats::limits
