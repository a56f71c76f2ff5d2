#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string>

#include "ir/graph/aten.hpp"

// What the libFuzzer targets share.
namespace pumice::fuzz {

/// A copy of exactly this size, so that a read past its end is caught.
Bytes bytes_of(const uint8_t* data, size_t size);

/// Runs `read`, which may refuse its input only in the ways that reach a user as an Error.
void accept_refusal(const std::function<void()>& read);

/// Aborts, which libFuzzer reports as a find.
void require(bool promise, const char* what);

/// Requires what ir/graph/aten.hpp promises of a graph, on which the lowering relies.
void check(const aten::Graph& graph);

/// One of libFuzzer's own mutations.
void mutate_bytes(std::string& bytes);

/// Changes one value of JSON that is not empty, which mostly stays well-formed.
void mutate_json(std::string& json, std::minstd_rand& random);

using EntryMutator = void (*)(const std::string& name, std::string& content, std::minstd_rand&);

/// Mostly changes one entry of an archive and zips it again with the right sizes and checksums,
/// and now and then the archive's own bytes. Large entries are chosen more often.
size_t mutate_archive(uint8_t* data, size_t size, size_t max_size, unsigned seed,
                      EntryMutator mutate);

}  // namespace pumice::fuzz
