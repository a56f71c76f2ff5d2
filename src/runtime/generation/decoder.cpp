#include "runtime/generation/decoder.hpp"

#include "ir/fail.hpp"
#include "runtime/internal.hpp"

namespace pumice::llm {
namespace {

Model checked_step(Model step) {
  const std::vector<TensorInfo>& outputs = step.outputs();
  if (step.inputs().size() != 3 || outputs.size() != 2 || outputs[0].dtype != DType::int64 ||
      !outputs[0].shape.empty() || outputs[1].dtype != DType::float32 ||
      outputs[1].shape.size() != 2 || !outputs[1].shape[1].symbol.empty()) {
    fail<FormatError>(
        "the file is described as a language model, but its graph is of another kind");
  }
  return step;
}

}  // namespace

Decoder::Decoder(const formats::LanguageModel& description, Model step, std::optional<Model> encode)
    : description_(description),
      step_(checked_step(std::move(step))),
      encode_(std::move(encode)),
      without_logits_(make_outputs(0)),
      with_logits_(make_outputs(1)),
      for_prompt_(make_outputs(1)),
      contents_(description, internal::compute_units(step_)),
      uses_(internal::use_count(step_)) {}

Decoder::Outputs Decoder::make_outputs(int64_t rows) const {
  return {internal::resident_for(step_, Tensor(DType::int64, {})),
          internal::resident_for(step_, Tensor(DType::float32, {rows, logit_width()}))};
}

std::optional<Prediction> Decoder::read(const Sequence& sequence, const NamedTensors& inputs,
                                        bool with_logits, const std::atomic<bool>& cancelled) {
  settle();
  take_inputs(inputs);
  const int64_t size = sequence.size();
  if (after_prompt_ && size == prompt_size_ && contents_.resume_at(sequence, size) == size) {
    return after_prompt_;
  }
  for (int64_t position = contents_.resume_at(sequence, size - 1); !cancelled;) {
    const int64_t end = contents_.end_of_call(sequence, position);
    const std::span tokens = std::span(sequence.tokens).subspan(position, end - position);
    const bool ends_prompt = end == size && size == sequence.prompt_size;
    const Outputs& outputs = ends_prompt                  ? for_prompt_
                             : end == size && with_logits ? with_logits_
                                                          : without_logits_;
    if (ends_prompt) after_prompt_.reset();
    const Prediction prediction =
        submit(Tensor::borrow(DType::int64, {1, end - position}, tokens.data()), position, outputs);
    contents_.end_call(tokens);
    if (ends_prompt) {
      after_prompt_ = prediction;
      prompt_size_ = size;
    }
    if (end == size) return prediction;
    prediction.call.result();
    position = end;
  }
  return std::nullopt;
}

std::optional<Prediction> Decoder::queue(const Sequence& sequence, const Tensor& token,
                                         bool with_logits) {
  if (!contents_.can_extend(sequence)) return std::nullopt;
  return submit(token, sequence.size(), with_logits ? with_logits_ : without_logits_);
}

Prediction Decoder::submit(const Tensor& tokens, int64_t position, const Outputs& outputs) {
  if (position < prompt_size_) after_prompt_.reset();
  contents_.begin_call(position, position + tokens.elements());
  const int64_t rows = outputs.logits.shape()[0];
  ++uses_;
  last_call_ = step_.submit({tokens, Tensor::borrow(DType::int64, {}, &position),
                             Tensor::borrow(DType::int64, {}, &rows)},
                            {outputs.likeliest, outputs.logits});
  tokens_read_ += tokens.elements();
  return {*last_call_, outputs.likeliest, outputs.logits};
}

bool Decoder::is_disturbed() const { return internal::use_count(step_) != uses_; }

// Afterwards, `contents_` and `encoded_` are true of the state.
void Decoder::settle() {
  try {
    if (last_call_) last_call_->result();
  } catch (const CancelledError&) {
    throw;
  } catch (const Error&) {
    // Its generation has reported that, or no longer cares.
    distrust_state();
  }
  last_call_.reset();
  if (!state_is_known_ || is_disturbed()) forget();
}

void Decoder::forget() {
  state_is_known_ = false;
  contents_.clear();
  encoded_.clear();
  after_prompt_.reset();
  step_.reset();
  uses_ = internal::use_count(step_);
  state_is_known_ = true;
}

void Decoder::take_inputs(const NamedTensors& inputs) {
  if (same_inputs(inputs, encoded_, true)) return;
  if (inputs.empty()) return forget();
  // The same images in a longer prompt leave its start as it was.
  const bool has_images = description_.encode->role == formats::LanguageModel::Role::images;
  if (!has_images || !same_inputs(inputs, encoded_, false)) {
    contents_.clear();
    after_prompt_.reset();
  }
  state_is_known_ = false;
  encode_->run({}, inputs);
  encoded_ = inputs;
  state_is_known_ = true;
}

}  // namespace pumice::llm
