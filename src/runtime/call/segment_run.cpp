// Recording a segment's commands, submitting them and waiting for them.
#include <algorithm>

#include "runtime/call/overflow.hpp"
#include "runtime/call/segment.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {
namespace {

constexpr size_t kept_recordings = 16;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

void Segment::record(gpu::Commands& commands, const State* state, bool timed) const {
  Locations locations = plan_->locate(arena_);
  for (size_t id = 0; id < constants_.size(); ++id) {
    if (constants_[id]) locations[id] = constants_[id].location();
  }
  if (state != nullptr) state->locate(graph_, locations);
  ports_.locate(locations);

  if (poison_) arena_.poison(commands);
  ports_.record_entry(commands);
  plan_->record(commands, locations, timed);
  ports_.record_exit(commands);
}

gpu::Commands& Segment::recording(State* state) {
  key_.clear();
  ports_.append_key(key_);
  // One buffer tells the state of a clone from the others.
  if (state != nullptr) key_.push_back(state->buffer(graph_.states.front().name).id());
  const auto found = std::ranges::find_if(
      recordings_, [&](const Recording& one) { return one.plan == plan_ && one.key == key_; });
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
    return recordings_.front().commands;
  }
  gpu::Commands commands(model_.device->context);
  if (state != nullptr && plan_->launcher().reports().can_overflow()) {
    state->record_backup(graph_, commands);
  }
  record(commands, state, false);
  recordings_.push_front({plan_, key_, std::move(commands)});
  if (recordings_.size() > kept_recordings) recordings_.pop_back();
  ++recording_count_;
  return recordings_.front().commands;
}

void Segment::submit(Run& run) {
  run.outputs = ports_.open(run.invocation, *plan_);
  run.commands = &recording(run.state);
  plan_->launcher().reports().prepare();
  // One submission does all of its work or none, but a later one may fail after an earlier has run.
  if (run.state != nullptr && run.commands->is_split()) run.state->is_torn = true;
  run.commands->submit();
}

std::vector<Overflow> Segment::wait(Run& run) {
  run.commands->wait();
  if (run.state != nullptr) run.state->is_torn = false;
  return plan_->launcher().reports().read(graph_.faults);
}

void Segment::run_wider(Run& run, const std::vector<Overflow>& overflows) {
  const std::string cause = describe_overflow(graph_, overflows.front());
  // A stack needs no undoing, as the next run writes the same row again.
  const auto undo = [&] {
    if (run.state == nullptr) return;
    run.state->is_torn = true;
    run.state->is_torn = !run.state->restore(graph_);
  };
  undo();
  widen_until_no_overflow(graph_, overflows, [&](Graph wider) {
    replace_graph(std::move(wider), run.invocation.symbols);
    submit(run);
    std::vector<Overflow> more = wait(run);
    if (!more.empty()) undo();
    return more;
  });
  warn(cause + ", so the call ran again with it in fp32, where it stays");
}

std::vector<Tensor> Segment::run(const Invocation& invocation) {
  set_symbols(invocation.symbols);
  Run run{invocation, graph_.states.empty() ? nullptr : invocation.state};
  try {
    submit(run);
    if (const auto overflows = wait(run); !overflows.empty()) run_wider(run, overflows);
  } catch (const DeviceError&) {
    recover();
    throw;
  }
  ports_.close(run.outputs);
  return std::move(run.outputs);
}

std::vector<double> Segment::time_kernels(const Invocation& invocation, int runs) {
  set_symbols(invocation.symbols);
  std::vector<std::vector<double>> samples(plan_->program().kernels.size());
  try {
    const std::vector<Tensor> outputs = ports_.open(invocation, *plan_);
    gpu::Commands commands(model_.device->context, 2 * int(samples.size()));
    record(commands, invocation.state, true);
    plan_->launcher().reports().prepare();
    // The first run warms caches and clocks.
    commands.run();
    for (int run = 0; run < runs; ++run) {
      commands.run();
      const std::vector<double> times = commands.times();
      for (size_t i = 0; i < samples.size(); ++i) {
        samples[i].push_back(times[2 * i + 1] - times[2 * i]);
      }
    }
  } catch (const DeviceError&) {
    recover();
    throw;
  }
  // A profile has no outputs for an overflow to spoil, but a bad index is still the caller's fault.
  plan_->launcher().reports().read(graph_.faults);
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

}  // namespace pumice::runtime
