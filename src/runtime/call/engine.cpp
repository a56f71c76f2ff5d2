#include "runtime/call/engine.hpp"

#include <algorithm>
#include <chrono>

#include "ir/fail.hpp"
#include "kernels/select/select.hpp"
#include "passes/prepare.hpp"
#include "platform/interrupt.hpp"
#include "platform/system.hpp"
#include "runtime/call/describe.hpp"
#include "runtime/model/constants.hpp"
#include "runtime/pipelines/fallback.hpp"
#include "runtime/plan/queries.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {
namespace {

constexpr size_t kept_recordings = 16;
constexpr std::chrono::milliseconds time_between_looks(50);

int64_t port_bytes(const Graph& graph, const Plan& plan) {
  int64_t bytes = 0;
  for (const Endpoint& input : graph.inputs) bytes += plan.room(input.node);
  for (const Endpoint& output : graph.outputs) bytes += plan.room(output.node);
  return bytes;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Engine::Engine(std::shared_ptr<OpenDevice> device, Graph lowered, const Options& options,
               Target target)
    : device_(std::move(device)),
      options_(options),
      target_(std::move(target)),
      poison_(platform::environment_flag("PUMICE_POISON")),
      graph_(passes::prepare(std::move(lowered), options_, target_)),
      inputs_(describe_ports(graph_.inputs)),
      outputs_(describe_ports(graph_.outputs)),
      state_(device_->context, graph_),
      arena_(device_->context),
      ports_(device_, graph_, poison_) {
  platform::stop_if_interrupted();
  check_element_counts(graph_, typical_symbols(graph_));
  ConstantBuilder builder(*device_, graph_, kernels::select_constants(graph_, target_), options_,
                          target_);
  plan_ = &plans_.emplace_back(*device_, graph_, options_, target_, typical_symbols(graph_));
  note_shaders(builder.program());
  note_shaders(plan_->program());

  // The typical sizes of a dynamic model only choose its first kernels. Its calls size the memory.
  const bool is_static = graph_.symbols.empty();
  stats_.weight_bytes = builder.kept_bytes();
  const int64_t call_bytes = is_static ? plan_->needs().bytes() + port_bytes(graph_, *plan_) : 0;
  check_available(*device_->context, stats_.weight_bytes + state_.bytes() + call_bytes,
                  "the model");
  constants_ = builder.run(poison_);
  state_.allocate();
  // This lets go of the file.
  for (Node& node : graph_.nodes) node.bytes = {};
  if (is_static) {
    set_symbols({});
  } else {
    plan_->reset();
  }
}

std::unique_lock<std::timed_mutex> Engine::take_turn() const {
  // A fork may have inherited the lock, and may share mapped memory with its parent.
  gpu::refuse_after_fork();
  std::unique_lock turn(mutex_, std::try_to_lock);
  while (!turn && !turn.try_lock_for(time_between_looks)) platform::stop_if_interrupted();
  return turn;
}

void Engine::recover() {
  // A recording may be unfinished, and the room reserved for this call too much to allocate.
  recordings_.clear();
  symbols_.reset();
  plan_->reset();
}

void Engine::note_shaders(const Program& program) {
  for (const Kernel& kernel : program.kernels) {
    shaders_.insert(std::hash<std::string>()(kernel.shader.source));
  }
}

Plan& Engine::plan_for(const std::vector<int64_t>& symbols) {
  if (plan_->serves(symbols)) return *plan_;
  for (Plan& plan : plans_) {
    if (&plan != plan_ && plan.serves(symbols)) return plan;
  }
  check_element_counts(graph_, symbols);
  Plan& plan = with_fallback(target_, [&](const Target& target) -> Plan& {
    return plans_.emplace_back(*device_, graph_, options_, target, symbols);
  });
  note_shaders(plan.program());
  return plan;
}

void Engine::set_symbols(const std::vector<int64_t>& symbols) {
  if (symbols_ == symbols) return;
  for (const std::string& doubt : check_requirements(graph_, symbols)) {
    if (warned_.insert(doubt).second) warn(doubt);
  }
  symbols_.reset();
  plan_ = &plan_for(symbols);
  if (plan_->reserve(symbols)) {
    std::erase_if(recordings_, [&](const Recording& one) { return one.plan == plan_; });
  }
  if (!arena_.holds(plan_->needs())) {
    recordings_.clear();
    try {
      arena_.grow(plan_->needs());
    } catch (const DeviceError&) {
      // Smaller sizes may still fit.
      for (Plan& plan : plans_) plan.reset();
      throw;
    }
  }
  plan_->launcher().set_symbols(symbols);
  symbols_ = symbols;
}

gpu::Commands Engine::record(const State& state, bool timed) const {
  Locations locations = plan_->locate(arena_);
  for (size_t id = 0; id < constants_.size(); ++id) {
    if (constants_[id]) locations[id] = {&constants_[id], 0, constants_[id].size()};
  }
  state.locate(locations);
  ports_.locate(locations);

  gpu::Commands commands(device_->context, timed ? 2 * int(plan_->program().kernels.size()) : 0);
  if (poison_) arena_.poison(commands);
  ports_.record_entry(commands);
  plan_->record(commands, locations, timed);
  ports_.record_exit(commands);
  return commands;
}

gpu::Commands& Engine::recording() {
  key_.clear();
  ports_.identify(key_);
  const auto found = std::ranges::find_if(
      recordings_, [&](const Recording& one) { return one.plan == plan_ && one.key == key_; });
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
  } else {
    recordings_.push_front({plan_, key_, record(state_, false)});
    if (recordings_.size() > kept_recordings) recordings_.pop_back();
    ++stats_.recordings;
  }
  return recordings_.front().commands;
}

void Engine::launch(gpu::Commands& commands) {
  if (state_is_torn_) {
    fail<DeviceError>("an earlier failure left the model's state half written: call reset()");
  }
  const bool has_state = !graph_.states.empty();
  // Half a step would leave the state neither as it was nor as it should be.
  const platform::Uninterrupted whole(has_state);
  state_is_torn_ = has_state && commands.is_split();
  plan_->launcher().run(commands);
  state_is_torn_ = false;
}

std::vector<Tensor> Engine::run(const std::vector<Tensor>& inputs) {
  const Arguments arguments = read_arguments(graph_, *device_, inputs);
  const auto turn = take_turn();
  set_symbols(arguments.symbols);
  std::vector<Tensor> outputs;
  try {
    outputs = ports_.open(arguments, *plan_);
    launch(recording());
  } catch (const DeviceError&) {
    recover();
    throw;
  }
  stats_.dispatches = plan_->launcher().dispatches();
  plan_->launcher().check_faults(graph_.faults);
  ports_.close(outputs);

  return outputs;
}

void Engine::reset() {
  const auto turn = take_turn();
  const platform::Uninterrupted whole(true);
  state_is_torn_ = !graph_.states.empty();
  state_.reset();
  state_is_torn_ = false;
}

std::vector<std::vector<double>> Engine::time_kernels(const Arguments& arguments, int runs) {
  const std::vector<Tensor> outputs = ports_.open(arguments, *plan_);
  const State state = state_.copy();
  gpu::Commands commands = record(state, true);
  // The first run warms caches and clocks.
  plan_->launcher().run(commands);
  std::vector<std::vector<double>> samples(plan_->program().kernels.size());
  for (int run = 0; run < runs; ++run) {
    commands.run();
    const std::vector<double> times = commands.times();
    for (size_t i = 0; i < samples.size(); ++i) {
      samples[i].push_back(times[2 * i + 1] - times[2 * i]);
    }
  }
  plan_->launcher().check_faults(graph_.faults);
  return samples;
}

std::vector<internal::KernelProfile> Engine::profile(const std::vector<Tensor>& inputs, int runs) {
  if (runs < 1) fail<InputError>("a profile takes at least one run, not {}", runs);
  const Arguments arguments = read_arguments(graph_, *device_, inputs);
  const auto turn = take_turn();
  set_symbols(arguments.symbols);
  std::vector<std::vector<double>> samples;
  try {
    samples = time_kernels(arguments, runs);
  } catch (const DeviceError&) {
    recover();
    throw;
  }
  std::vector<internal::KernelProfile> rows = list_kernels(graph_, *plan_, arguments.symbols);
  for (size_t i = 0; i < rows.size(); ++i) rows[i].microseconds = median(samples[i]);
  return rows;
}

Stats Engine::stats_unlocked() const {
  Stats stats = stats_;
  stats.pipelines = std::ssize(shaders_);
  for (const Plan& plan : plans_) stats.uniform_bytes += plan.launcher().uniform_bytes();
  // Before its first call, a dynamic model reports what typical sizes would take.
  stats.arena_bytes = std::max(arena_.bytes(), plan_->needs().bytes());
  return stats;
}

Stats Engine::stats() const {
  const auto turn = take_turn();
  return stats_unlocked();
}

std::string Engine::describe() const {
  const auto turn = take_turn();
  return describe_as_json(graph_, *plan_, device(), stats_unlocked(), state_.bytes());
}

}  // namespace pumice::runtime
