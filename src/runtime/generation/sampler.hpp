#pragma once

#include <functional>
#include <map>

#include "pumice/generator.hpp"
#include "runtime/generation/decoder.hpp"
#include "runtime/generation/sampler_graph.hpp"

namespace pumice::llm {

/// The choice of a token, which may be in flight.
struct Draw {
  Call step;
  Call sampler;
  /// On the device, as the next step takes it.
  Tensor token;

  /// Throws what the step or the sampler did, or Error if the logits are not finite.
  int64_t wait() const;
};

/// Chooses the tokens of one generation at a time, on the device.
class Sampler {
 public:
  /// Puts a graph on the decoder's device.
  using Loader = std::function<Model(const aten::Graph&)>;

  Sampler(const formats::LanguageModel& description, const Decoder& decoder, Loader load);

  /// Goes on after `sequence` with these settings. They must have a seed.
  void begin(const GenerationOptions& settings, const Sequence& sequence);
  bool needs_logits() const { return kind_ != SamplerKind::relay; }
  /// The token at `index` of the answer.
  Draw submit(const Prediction& prediction, int64_t index);

 private:
  SamplerKind kind_for(const GenerationOptions& settings) const;
  Tensor marks_for(const Sequence& sequence) const;

  const formats::LanguageModel& description_;
  int64_t width_;
  Loader load_;
  /// Each is loaded when it is first needed.
  std::map<SamplerKind, Model> models_;
  /// They take turns, so that a step which must run again still finds its token.
  std::array<Tensor, 2> tokens_;

  SamplerKind kind_ = SamplerKind::relay;
  SamplerReals reals_{};
  int32_t top_k_ = 0;
  uint64_t seed_ = 0;
};

}  // namespace pumice::llm
