#include "runtime/model/state.hpp"

#include <algorithm>
#include <utility>

#include "platform/file.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/memory/staging.hpp"

namespace pumice::runtime {
namespace {

// A copy, so that the model's file may go.
Bytes unless_zeros(const Bytes& bytes) {
  const bool zeros = std::ranges::all_of(bytes.span, [](std::byte b) { return b == std::byte{0}; });
  if (zeros) {
    platform::release_pages(bytes);
    return {};
  }
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.span.begin(), bytes.span.end());
  return {*copy, copy};
}

}  // namespace

State::State(std::shared_ptr<gpu::Context> context, std::vector<Entry> entries)
    : context_(std::move(context)), entries_(std::move(entries)) {}

State::State(std::shared_ptr<gpu::Context> context, Graph& graph) : context_(std::move(context)) {
  for (StateTensor& state : graph.states) {
    const Bytes initial = std::exchange(state.initial, {});
    entries_.push_back({state.before, bound_size(std::ssize(initial.span)), unless_zeros(initial)});
  }
}

int64_t State::bytes() const {
  int64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.bytes;
  return bytes;
}

void State::make_buffers() {
  for (const Entry& entry : entries_)
    buffers_.emplace_back(context_, entry.bytes, gpu::Memory::device);
}

void State::allocate() {
  make_buffers();
  reset();
}

void State::reset() {
  if (entries_.empty()) return;
  int64_t upload_bytes = 0;
  for (const Entry& entry : entries_) upload_bytes += entry.initial.span.empty() ? 0 : entry.bytes;
  Uploader uploader(context_, upload_bytes);
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].initial.span.empty()) {
      uploader.commands().clear(buffers_[i]);
    } else {
      uploader.upload(entries_[i].initial, buffers_[i]);
    }
  }
  uploader.finish();
}

State State::copy() const {
  State twin(context_, entries_);
  twin.make_buffers();
  gpu::Commands commands(context_);
  for (size_t i = 0; i < entries_.size(); ++i) {
    commands.copy(buffers_[i], 0, twin.buffers_[i], 0, entries_[i].bytes);
  }
  commands.run();
  return twin;
}

void State::locate(Locations& locations) const {
  for (size_t i = 0; i < entries_.size(); ++i) {
    locations[entries_[i].tensor] = {&buffers_[i], 0, entries_[i].bytes};
  }
}

}  // namespace pumice::runtime
