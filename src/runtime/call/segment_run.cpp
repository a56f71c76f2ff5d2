// Recording a segment's commands, submitting them and waiting for them.
#include <algorithm>

#include "ir/fail.hpp"
#include "passes/widen.hpp"
#include "runtime/call/overflow.hpp"
#include "runtime/call/segment.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {
namespace {

constexpr size_t kept_recordings = 16;

// From this size on, a copy takes far longer than a submission and a semaphore of its own.
constexpr int64_t overlapped_copy_bytes = 1 << 20;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

template <class Action>
auto Segment::recovering(const Action& action) {
  try {
    return action();
  } catch (const DeviceError&) {
    recover();
    throw;
  }
}

Segment::Run Segment::new_run(const Invocation& invocation) {
  const auto idle = std::ranges::find_if(frames_, [](const Frame& one) { return !one.is_busy; });
  Frame& frame = idle != frames_.end()
                     ? *idle
                     : frames_.emplace_back(frames_.size(), Ports(model_.device, graph_, poison_));
  frame.is_busy = true;
  return {.frame = {&frame, {}}, .state = graph_.states.empty() ? nullptr : invocation.state};
}

void Segment::open(Run& run, const Invocation& invocation) {
  Launcher& launcher = plan_->launcher();
  launcher.select_frame(run.frame->index);
  launcher.set_symbols(invocation.symbols);
  launcher.reports().prepare();
  run.outputs = run.frame->ports.open(invocation, *plan_);
}

std::shared_ptr<Recording> Segment::new_recording(const Run& run, const Launch& launch,
                                                  gpu::Commands work, bool timed) {
  OpenDevice& device = *model_.device;
  Launcher& launcher = plan_->launcher();
  const Ports& ports = run.frame->ports;
  Recording recording{plan_, launcher.reports(), arena_, widenings_, key_, std::move(work)};
  if (launch.overlaps_copies && ports.upload_bytes() >= overlapped_copy_bytes) {
    ports.record_uploads(recording.upload.emplace(device.context, gpu::Queue::upload).commands);
  }
  if (launch.overlaps_copies && ports.download_bytes() >= overlapped_copy_bytes) {
    recording.download.emplace(device.context, gpu::Queue::download);
    ports.record_downloads(recording.download->commands);
  }

  Locations locations = plan_->locate(arena_);
  for (size_t id = 0; id < constants_.size(); ++id) {
    if (constants_[id]) locations[id] = constants_[id].location();
  }
  if (run.state != nullptr) run.state->locate(graph_, locations);
  ports.locate(locations);

  gpu::Commands& commands = recording.work;
  if (launch.follows_others) commands.barrier();
  if (launch.is_gated) device.gate->record_check(commands, launcher.gated_grids());
  if (run.state != nullptr && !launch.is_final && launcher.reports().can_overflow()) {
    run.state->record_backup(graph_, run.frame->backups, commands);
  }
  if (poison_) arena_.poison(commands);
  ports.record_entry(commands, !recording.upload);
  plan_->record(commands, locations, timed, launch.is_gated);
  if (launch.latches) device.gate->record_latch(commands, launcher.reports().buffer());
  ports.record_exit(commands, !recording.download);
  commands.end();
  return std::make_shared<Recording>(std::move(recording));
}

void Segment::find_recording(Run& run, const Launch& launch) {
  key_.assign({launch.follows_others, launch.overlaps_copies, launch.latches, launch.is_gated,
               launch.is_final});
  run.frame->ports.append_key(key_);
  // One buffer tells the state of a clone from the others.
  if (run.state != nullptr) key_.push_back(run.state->buffer(graph_.states.front().name).id());
  auto& kept = run.frame->recordings;
  const auto found = std::ranges::find_if(
      kept, [&](const auto& one) { return one->plan == plan_ && one->key == key_; });
  if (found != kept.end()) {
    kept.splice(kept.begin(), kept, found);
  } else {
    kept.push_front(new_recording(run, launch, gpu::Commands(model_.device->context)));
    if (kept.size() > kept_recordings) kept.pop_back();
    ++recording_count_;
  }
  run.recording = kept.front();
}

std::vector<Overflow> Segment::read_reports(const Run& run) const {
  return run.recording->reports.read(faults_);
}

std::vector<Overflow> Segment::execute(Run& run, const Invocation& invocation,
                                       const Launch& launch) {
  open(run, invocation);
  find_recording(run, launch);
  // One submission does all of its work or none, but a later one may fail after an earlier has run.
  if (run.state != nullptr && run.recording->work.is_split()) run.state->is_torn = true;
  run.recording->work.run();
  if (run.state != nullptr) run.state->is_torn = false;
  return read_reports(run);
}

// A stack needs no undoing, as the next run writes the same row again.
void Segment::undo(const Run& run) const {
  if (run.state == nullptr) return;
  run.state->is_torn = true;
  run.state->is_torn = !run.state->restore(graph_, run.frame->backups);
}

void Segment::run_wider(Run& run, const Invocation& invocation,
                        const std::vector<Overflow>& overflows) {
  const std::string cause = describe_overflow(graph_, overflows.front());
  undo(run);
  widen_until_no_overflow(graph_, overflows, [&](Graph wider) {
    // It holds the old arena, which may have to make room for a larger one.
    run.recording.reset();
    replace_graph(std::move(wider), invocation.symbols);
    std::vector<Overflow> more =
        execute(run, invocation, {.follows_others = !model_.device->calls.empty()});
    if (!more.empty()) undo(run);
    return more;
  });
  warn(options_, cause + ", so the call ran again with it in fp32, where it stays");
}

std::vector<Tensor> Segment::run(const Invocation& invocation) {
  set_symbols(invocation.symbols);
  Run run = new_run(invocation);
  recovering([&] {
    const std::vector<Overflow> overflows = execute(run, invocation, {});
    if (!overflows.empty()) run_wider(run, invocation, overflows);
  });
  run.frame->ports.close(run.outputs);
  return std::move(run.outputs);
}

Segment::Run Segment::start(const Invocation& invocation, Launch& launch) {
  set_symbols(invocation.symbols);
  Run run = new_run(invocation);
  recovering([&] {
    open(run, invocation);
    if (launch.is_gated) plan_->launcher().write_gated_grids(plan_->lasting_kernels());
    find_recording(run, launch);
    const bool has_parts = run.recording->work.is_split() || run.recording->download;
    if (run.state != nullptr) run.state->is_torn = has_parts;
    run.recording->submit(std::exchange(launch.waits, {}), std::exchange(launch.signals, {}));
    if (run.state != nullptr) run.state->is_torn = false;
  });
  return run;
}

Segment::Run Segment::record_into(const Invocation& invocation, void* command_buffer) {
  set_symbols(invocation.symbols);
  Run run = new_run(invocation);
  recovering([&] {
    open(run, invocation);
    run.recording = new_recording(run, {.is_final = true},
                                  gpu::Commands::inside(model_.device->context, command_buffer));
  });
  ++recording_count_;
  return run;
}

void Segment::repeat(Run& run, Invocation invocation, const std::vector<Overflow>& overflows) {
  run.frame->ports.recall(invocation.inputs);
  // An earlier call may have widened the same values since this one started.
  const bool is_news = !overflows.empty() && run.recording->widenings == widenings_;
  recovering([&] {
    if (is_news) return run_wider(run, invocation, overflows);
    if (!overflows.empty()) undo(run);
    set_symbols(invocation.symbols);
    const std::vector<Overflow> more = execute(run, invocation, {.follows_others = true});
    if (!more.empty()) run_wider(run, invocation, more);
  });
}

void Segment::give_up(const Run& run, const std::vector<Overflow>& overflows) {
  if (run.state != nullptr) run.state->is_torn = true;
  const std::string cause = describe_overflow(graph_, overflows.front());
  // Each overflow that this one hides would cost the application another frame.
  Graph wider = graph_;
  if (passes::widen(wider, overflows, passes::Reach::all_later)) {
    replace_graph(std::move(wider), symbols_.value_or(typical_symbols(graph_)));
  }
  fail<UnsupportedError>(
      "{}, so the outputs are wrong, and a call that the application may have used cannot run "
      "again; new calls have that value and all after it in fp32",
      cause);
}

std::vector<double> Segment::time_kernels(const Invocation& invocation, int runs) {
  set_symbols(invocation.symbols);
  std::vector<std::vector<double>> samples(plan_->program().kernels.size());
  Run run = new_run(invocation);
  recovering([&] {
    open(run, invocation);
    run.recording =
        new_recording(run, {.is_final = true},
                      gpu::Commands(model_.device->context, 2 * int(samples.size())), true);
    gpu::Commands& commands = run.recording->work;
    // The first run warms caches and clocks.
    commands.run();
    for (int round = 0; round < runs; ++round) {
      commands.run();
      const std::vector<double> times = commands.times();
      for (size_t i = 0; i < samples.size(); ++i) {
        samples[i].push_back(times[2 * i + 1] - times[2 * i]);
      }
    }
  });
  // A profile has no outputs for an overflow to spoil, but a bad index is still the caller's fault.
  read_reports(run);
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

}  // namespace pumice::runtime
