#include "runtime/generation/generation.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "ir/fail.hpp"
#include "platform/interrupt.hpp"

namespace pumice::llm {
namespace {

/// A stop string may spell a special token, which the text of an answer leaves out.
bool is_special_stop(int64_t token, const std::vector<std::string>& stops,
                     const text::Tokenizer& tokenizer) {
  return std::ranges::count(stops, tokenizer.decode({&token, 1}, false)) > 0 &&
         tokenizer.decode({&token, 1}, true).empty();
}

/// Waits for the draw after an answer's end. In flight, it would keep a dropped model's memory.
void settle_unneeded(std::optional<Draw>& draw) {
  try {
    if (draw) draw->sampler.result();
  } catch (const CancelledError&) {
    throw;
  } catch (const Error&) {
    // The answer is whole without it, and the Decoder sees to its cache.
  }
  draw.reset();
}

}  // namespace

Engine::Engine(formats::LanguageModel file, Model step, std::optional<Model> encode,
               Sampler::Loader load)
    : description(std::move(file)),
      decoder(description, std::move(step), std::move(encode)),
      sampler(description, decoder, std::move(load)) {}

const text::Tokenizer& Engine::tokenizer() const {
  if (description.tokenizer.empty()) {
    fail<InputError>("the file has no tokenizer, so it takes only ids; export it with tokenizer=");
  }
  const std::scoped_lock lock(tokenizer_mutex_);
  if (!tokenizer_) tokenizer_ = text::read_text(description.tokenizer, description.chat);
  return *tokenizer_;
}

Loop::Loop(std::shared_ptr<Engine> engine, Prompt prompt, GenerationOptions settings, bool is_turn)
    : engine_(std::move(engine)),
      settings_(std::move(settings)),
      inputs_(std::move(prompt.inputs)),
      sequence_{prompt.tokens, std::ssize(prompt.tokens)},
      is_turn_(is_turn),
      // The last token needs no place in the cache.
      limit_(std::min(engine_->description.max_tokens - sequence_.size() + 1,
                      settings_.max_new_tokens.value_or(INT64_MAX))),
      stop_strings_(settings_.stop_strings) {
  settings_.inputs.clear();
  if (!settings_.stop_ids) settings_.stop_ids = engine_->description.stop_ids;
  if (is_turn) {
    for (const int64_t id : engine_->tokenizer().end_of_turn_ids())
      settings_.stop_ids->push_back(id);
  }
  if (!settings_.seed) {
    std::random_device entropy;
    settings_.seed = std::uniform_int_distribution<uint64_t>()(entropy);
  }
  // This refuses those that are not UTF-8.
  for (const std::string& stop : settings_.stop_strings) engine_->tokenizer().encode(stop, false);
  if (limit_ == 0) reason_ = StopReason::length;
}

StopReason Loop::stop_reason() const {
  const StopReason reason = reason_;
  return reason == StopReason::none && cancelled_ ? StopReason::cancelled : reason;
}

std::optional<int64_t> Loop::next_token() {
  const auto lock = platform::lock_unless_interrupted(engine_->mutex);
  const std::optional<int64_t> token = advance();
  if (!token) settle_unneeded(draw_);
  return token;
}

std::optional<std::string> Loop::next_text() {
  const auto lock = platform::lock_unless_interrupted(engine_->mutex);
  for (decode_answer(); unread_text_.empty() && !text_is_complete_; decode_answer()) advance();
  if (!unread_text_.empty()) return std::exchange(unread_text_, {});
  settle_unneeded(draw_);
  return std::nullopt;
}

std::optional<int64_t> Loop::advance() {
  std::optional<int64_t> token;
  if (stop_reason() == StopReason::none) {
    take_cache();
    try {
      token = draw();
    } catch (const DeviceError&) {
      engine_->decoder.distrust_state();
      throw;
    }
  }
  if (reason_ != StopReason::none) return std::nullopt;
  if (!token || cancelled_) {
    reason_ = StopReason::cancelled;
  } else if (std::ranges::count(*settings_.stop_ids, *token) > 0) {
    reason_ = StopReason::stop_id;
  } else {
    sequence_.tokens.push_back(*token);
    if (answered() == limit_) reason_ = StopReason::length;
    if (const std::vector<std::string>& stops = settings_.stop_strings; !stops.empty()) {
      if (is_special_stop(*token, stops, engine_->tokenizer())) reason_ = StopReason::stop_string;
      decode_answer();
    }
    return token;
  }
  return std::nullopt;
}

void Loop::take_cache() {
  if (number_ == 0) number_ = ++engine_->generations;
  if (number_ != engine_->generations) {
    fail<InputError>("a later generate() has taken over this Generator's cache");
  }
}

// The step for a token is queued before the host has seen that token, so the GPU never waits.
std::optional<int64_t> Loop::draw() {
  Decoder& decoder = engine_->decoder;
  Sampler& sampler = engine_->sampler;
  // Whatever is thrown from here on, the next attempt starts from the sequence.
  std::optional<Draw> current = std::exchange(draw_, std::nullopt);
  if (!current || decoder.is_disturbed()) {
    sampler.begin(settings_, sequence_);
    const auto prediction = decoder.read(sequence_, inputs_, sampler.needs_logits(), cancelled_);
    if (!prediction) return std::nullopt;
    current = sampler.submit(*prediction, answered());
  }
  std::optional<Prediction> next;
  if (answered() + 1 < limit_) {
    next = decoder.queue(sequence_, current->token, sampler.needs_logits());
  }
  const int64_t token = current->wait();
  if (next) {
    decoder.name_queued(token);
    draw_ = sampler.submit(*next, answered() + 1);
  }
  return token;
}

void Loop::decode_answer() {
  if (text_is_complete_) return;
  if (!stream_) {
    const auto context = std::span(sequence_.tokens).first(is_turn_ ? 0 : sequence_.prompt_size);
    stream_ = engine_->tokenizer().stream(context);
  }
  for (; decoded_ < answered(); ++decoded_) {
    const int64_t token = sequence_.tokens[sequence_.prompt_size + decoded_];
    unread_text_ += stop_strings_.push(stream_->push(token));
  }
  if (reason_ != StopReason::none) {
    // A cancelled answer may end within a character, which is then left out.
    if (reason_ != StopReason::cancelled) unread_text_ += stop_strings_.push(stream_->finish());
    unread_text_ += stop_strings_.finish();
  }
  if (stop_strings_.found()) reason_ = StopReason::stop_string;
  text_is_complete_ = reason_ != StopReason::none;
}

}  // namespace pumice::llm
