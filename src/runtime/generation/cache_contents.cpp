#include "runtime/generation/cache_contents.hpp"

#include <algorithm>

namespace pumice::llm {
namespace {

// A longer prompt is prefilled in chunks, which bounds the memory for activations, and the time
// until a cancel is seen. Only a large GPU needs long ones to be full.
int64_t prefill_chunk(int compute_units) { return compute_units >= 64 ? 2048 : 512; }

}  // namespace

CacheContents::CacheContents(const formats::LanguageModel& model, int compute_units)
    : model_(model),
      longest_call_(
          std::min(prefill_chunk(compute_units), model.longest_call.value_or(INT64_MAX))) {}

int64_t CacheContents::scaling_at(int64_t end) const {
  if (model_.scaled_beyond && end > *model_.scaled_beyond) return -end;
  return std::ranges::count_if(model_.long_rope_lengths,
                               [&](int64_t length) { return end > length; });
}

int64_t CacheContents::scaled_together(const Sequence& sequence) const {
  int64_t count = sequence.prompt_size;
  if (!model_.long_rope_refills) return count;
  for (const int64_t length : model_.long_rope_lengths) {
    if (sequence.size() > length) count = std::max(count, length + 1);
  }
  return count;
}

int64_t CacheContents::resume_at(const Sequence& sequence, int64_t most) const {
  const int64_t together = scaled_together(sequence);
  most = std::min({most, sequence.size(), int64_t{std::ssize(tokens_)}});
  int64_t shared = 0;
  while (shared < most && tokens_[shared] == sequence.tokens[shared] &&
         scalings_[shared] == scaling_at(std::max(shared + 1, together))) {
    ++shared;
  }
  return model_.rewind && furthest_ - shared > *model_.rewind ? 0 : shared;
}

int64_t CacheContents::end_of_call(const Sequence& sequence, int64_t position) const {
  const int64_t scaling = scaling_at(std::max(position + 1, scaled_together(sequence)));
  const int64_t usual_end = std::min(position + longest_call_, sequence.size());
  int64_t end = position + 1;
  while (scaling_at(end) != scaling) ++end;
  while (end < usual_end && scaling_at(end + 1) == scaling) ++end;
  return end;
}

bool CacheContents::can_extend(const Sequence& sequence) const {
  return !model_.long_rope_refills ||
         std::ranges::count(model_.long_rope_lengths, sequence.size()) == 0;
}

void CacheContents::begin_call(int64_t position, int64_t end) {
  tokens_.resize(position);
  scalings_.resize(position);
  furthest_ = position == 0 ? end : std::max(furthest_, end);
}

void CacheContents::end_call(std::span<const int64_t> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  scalings_.resize(tokens_.size(), scaling_at(std::ssize(tokens_)));
}

void CacheContents::clear() { begin_call(0, 0); }

}  // namespace pumice::llm
