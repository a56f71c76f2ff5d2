#pragma once

#include <array>
#include <cstdint>

#include "ir/graph/aten.hpp"
#include "pumice/options.hpp"

// The sampler is a small model of its own, which reads a step's outputs where they lie on the GPU.
// Each kind gives the chosen token twice: as [1, 1] for the next step, and as a scalar for the
// host. It is -1 if the logits are not finite.
namespace pumice::llm {

/// From the least work to the most.
enum class SamplerKind {
  /// Passes on the step's own likeliest token, which is its only input.
  relay,
  /// The likeliest after penalties.
  greedy,
  /// Draws from all tokens, which needs no order.
  unsorted,
  /// Draws from at most `short_list` of the likeliest.
  shortlisted,
  sorted
};

constexpr std::array sampler_kinds = {SamplerKind::relay, SamplerKind::greedy,
                                      SamplerKind::unsorted, SamplerKind::shortlisted,
                                      SamplerKind::sorted};
constexpr int64_t short_list = 64;

/// The second and third inputs, after the logits.
struct SamplerReals {
  float temperature;
  float top_p;
  float min_p;
  float penalty;
};
struct SamplerIntegers {
  int32_t top_k;
  /// A token with one of these marks is never chosen.
  int32_t banned_marks;
  /// Decides the draw.
  std::array<int32_t, 2> key;
};

/// The sampler's state has a byte of these bits for each token. It marks what it draws as seen.
constexpr const char* marks_state = "marks";
enum Mark : uint8_t { seen_mark = 1, suppressed_mark = 2, suppressed_first_mark = 4 };

aten::Graph sampler_graph(SamplerKind kind, int64_t vocab_size);

/// The options for a sampler beside a model with these.
Options sampler_options(Options options);

}  // namespace pumice::llm
