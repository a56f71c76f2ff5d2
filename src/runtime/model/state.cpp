#include "runtime/model/state.hpp"

#include <algorithm>
#include <utility>

#include "ir/fail.hpp"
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

void State::add(Graph& graph) {
  for (StateTensor& tensor : graph.states) {
    const Bytes initial = std::exchange(tensor.initial, {});
    const int64_t bytes = bound_size(std::ssize(initial.span));
    if (!entries_.contains(tensor.name)) {
      entries_[tensor.name] = {bytes, unless_zeros(initial), tensor.view};
    } else if (entries_[tensor.name].bytes != bytes) {
      fail<FormatError>("the methods do not agree on the buffer '{}'", tensor.name);
    }
  }
}

int64_t State::bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, entry] : entries_) bytes += entry.bytes;
  return bytes;
}

int64_t State::missing_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, entry] : entries_) bytes += entry.buffer ? 0 : entry.bytes;
  return bytes;
}

void State::allocate() {
  std::vector<Entry*> fresh;
  for (auto& [name, entry] : entries_) {
    if (entry.buffer) continue;
    entry.buffer = gpu::Buffer(context_, entry.bytes, gpu::Memory::device);
    fresh.push_back(&entry);
  }
  initialize(fresh);
}

void State::reset() {
  std::vector<Entry*> all;
  for (auto& [name, entry] : entries_) all.push_back(&entry);
  is_torn = !all.empty();
  initialize(all);
  is_torn = false;
}

void State::initialize(const std::vector<Entry*>& entries) {
  if (entries.empty()) return;
  int64_t upload_bytes = 0;
  for (const Entry* entry : entries) upload_bytes += entry->initial.span.empty() ? 0 : entry->bytes;
  Uploader uploader(context_, upload_bytes);
  for (const Entry* entry : entries) {
    if (entry->initial.span.empty()) {
      uploader.commands().clear(entry->buffer);
    } else {
      uploader.upload(entry->initial, entry->buffer);
    }
  }
  uploader.finish();
}

State State::copy() const {
  State twin(context_);
  for (const auto& [name, entry] : entries_) {
    const gpu::Buffer buffer(context_, entry.bytes, gpu::Memory::device);
    twin.entries_[name] = {entry.bytes, entry.initial, entry.view, buffer};
  }
  twin.copy_from(*this);
  return twin;
}

void State::copy_from(const State& other) {
  if (other.entries_.empty()) return;
  if (other.context_ != context_) fail<DeviceError>("the device that held the state was lost");
  gpu::Commands commands(context_);
  for (const auto& [name, source] : other.entries_) {
    const auto target = entries_.find(name);
    if (target == entries_.end() || target->second.bytes != source.bytes) {
      fail<UnsupportedError>("the branches of the model do not agree on its buffer '{}'", name);
    }
    commands.copy(source.buffer, 0, target->second.buffer, 0, source.bytes);
  }
  is_torn = true;
  commands.run();
  is_torn = other.is_torn;
}

std::vector<std::string> State::names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

const BufferView* State::view(const std::string& name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() && found->second.view ? &*found->second.view : nullptr;
}

void State::require_whole() const {
  if (is_torn) {
    fail<DeviceError>("an earlier failure left the model's state half written: call reset()");
  }
}

void State::locate(const Graph& graph, Locations& locations) const {
  for (const StateTensor& tensor : graph.states) {
    const Entry& entry = entries_.at(tensor.name);
    locations[tensor.before] = {&entry.buffer, 0, entry.bytes};
  }
}

bool State::needs_backup(const StateTensor& tensor) const {
  // An idempotent state needs no backup for a second run. A small one gets it anyway: that is
  // cheap, and keeps the state intact if the second run cannot be made.
  constexpr int64_t small_bytes = 64 << 10;
  return !tensor.idempotent || entries_.at(tensor.name).bytes <= small_bytes;
}

void State::record_backup(const Graph& graph, Backups& backups, gpu::Commands& commands) const {
  bool copies = false;
  for (const StateTensor& tensor : graph.states) {
    if (!needs_backup(tensor)) continue;
    const Entry& entry = entries_.at(tensor.name);
    gpu::Buffer& backup = backups[tensor.name];
    if (!backup) backup = gpu::Buffer(context_, entry.bytes, gpu::Memory::device);
    commands.copy(entry.buffer, 0, backup, 0, entry.bytes);
    copies = true;
  }
  if (copies) commands.barrier();
}

bool State::restore(const Graph& graph, const Backups& backups) {
  if (graph.states.empty()) return true;
  bool whole = true;
  gpu::Commands commands(context_);
  // Calls that were in flight behind the failed one may still be reading the state.
  commands.barrier();
  for (const StateTensor& tensor : graph.states) {
    const Entry& entry = entries_.at(tensor.name);
    if (needs_backup(tensor)) {
      commands.copy(backups.at(tensor.name), 0, entry.buffer, 0, entry.bytes);
    } else {
      whole = false;
    }
  }
  commands.run();
  return whole;
}

}  // namespace pumice::runtime
