#include "runtime/generation/sampler.hpp"

#include <algorithm>
#include <random>

#include "runtime/internal.hpp"

namespace pumice::llm {
namespace {

/// Within what every GPU divides by exactly.
float divisor(double value) { return static_cast<float>(std::clamp(value, 1e-30, 1e30)); }

/// The C++ standard fixes what `seed_seq` gives, so every host makes the same keys.
std::array<int32_t, 2> key_for(uint64_t seed, int64_t index) {
  std::seed_seq sequence{seed & UINT32_MAX, seed >> 32, static_cast<uint64_t>(index)};
  std::array<uint32_t, 2> key{};
  sequence.generate(key.begin(), key.end());
  return {static_cast<int32_t>(key[0]), static_cast<int32_t>(key[1])};
}

Tensor token_on_device(const Decoder& decoder) {
  return internal::resident_for(decoder.step(), Tensor(DType::int64, {1, 1}));
}

}  // namespace

int64_t Draw::wait() const {
  step.result();
  const int64_t id = *static_cast<const int64_t*>(sampler.result()[1].data());
  if (id < 0) throw Error("the logits are not finite; try an export with weights=\"fp32\"");
  return id;
}

Sampler::Sampler(const formats::LanguageModel& description, const Decoder& decoder, Loader load)
    : description_(description),
      width_(decoder.logit_width()),
      load_(std::move(load)),
      tokens_{token_on_device(decoder), token_on_device(decoder)} {}

SamplerKind Sampler::kind_for(const GenerationOptions& settings) const {
  if (settings.temperature == 0 || settings.top_k == 1 || settings.top_p == 0) {
    const bool adjusts = settings.repetition_penalty != 1 || !description_.suppress_ids.empty() ||
                         !description_.suppress_first_ids.empty();
    return adjusts ? SamplerKind::greedy : SamplerKind::relay;
  }
  if (top_k_ == width_ && settings.top_p == 1) return SamplerKind::unsorted;
  return top_k_ <= short_list ? SamplerKind::shortlisted : SamplerKind::sorted;
}

Tensor Sampler::marks_for(const Sequence& sequence) const {
  Tensor marks(DType::uint8, {width_});
  auto* const bytes = static_cast<uint8_t*>(marks.mutable_data());
  const auto mark = [&](const std::vector<int64_t>& ids, Mark bit) {
    for (const int64_t id : ids) {
      if (id >= 0 && id < width_) bytes[id] |= bit;
    }
  };
  mark(sequence.tokens, seen_mark);
  mark(description_.suppress_ids, suppressed_mark);
  mark(description_.suppress_first_ids, suppressed_first_mark);
  return marks;
}

void Sampler::begin(const GenerationOptions& settings, const Sequence& sequence) {
  top_k_ = static_cast<int32_t>(settings.top_k == 0 ? width_ : std::min(settings.top_k, width_));
  seed_ = settings.seed.value();
  // At 1, the rounding of a long sum must not cut off the tail.
  reals_ = {.temperature = divisor(settings.temperature),
            .top_p = settings.top_p == 1 ? 2 : static_cast<float>(settings.top_p),
            .min_p = static_cast<float>(settings.min_p),
            .penalty = divisor(settings.repetition_penalty)};
  kind_ = kind_for(settings);
  if (!models_.contains(kind_)) models_.emplace(kind_, load_(sampler_graph(kind_, width_)));
  if (needs_logits()) models_.at(kind_).set_state({{marks_state, marks_for(sequence)}});
}

Draw Sampler::submit(const Prediction& prediction, int64_t index) {
  const SamplerIntegers integers{
      .top_k = top_k_,
      .banned_marks = index == 0 ? suppressed_mark | suppressed_first_mark : suppressed_mark,
      .key = key_for(seed_, index)};
  std::vector<Tensor> inputs = {prediction.likeliest};
  if (needs_logits()) {
    inputs = {prediction.logits, Tensor::borrow(DType::float32, {4}, &reals_),
              Tensor::borrow(DType::int32, {4}, &integers)};
  }
  const Tensor& token = tokens_.at(index % 2);
  return {prediction.call, models_.at(kind_).submit(inputs, {token, Tensor(DType::int64, {})}),
          token};
}

}  // namespace pumice::llm
