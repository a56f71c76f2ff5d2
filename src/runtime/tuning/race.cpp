#include "runtime/tuning/race.hpp"

#include <algorithm>

namespace pumice::runtime {
namespace {

// A timestamp costs a few microseconds, so a short kernel is repeated until it has taken this long.
constexpr double least_microseconds = 300;
constexpr int most_repeats = 16;
constexpr int64_t most_copied_bytes = int64_t{128} << 20;
// Vulkan does not tell the size of the last cache. Those of large GPUs are a little below this.
constexpr int64_t cache_bytes_per_unit = int64_t{512} << 10;

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

double time_once(gpu::Commands& commands) {
  commands.run();
  return commands.times().back();
}

/// How far a candidate may be from the default, as a share of the largest element.
double tolerance_of(const Node& node, const Options& options) {
  if (!is_float(node.layout.dtype)) return 0;
  if (options.precision == Precision::fast) return 3e-2;
  return node.half_operands || size_of(node.layout.dtype) == 2 ? 1e-2 : 1e-3;
}

}  // namespace

std::vector<double> time_in_turn(std::span<gpu::Commands> entrants) {
  constexpr int most_rounds = 7;
  constexpr double enough_microseconds = 100'000;
  std::vector<std::vector<double>> samples(entrants.size());
  std::vector<double> medians(entrants.size());
  double best = 0;
  for (int round = 0; round < most_rounds && best * round < enough_microseconds; ++round) {
    for (size_t i = 0; i < entrants.size(); ++i) {
      if (round >= 2 && medians[i] > 1.5 * best) continue;
      samples[i].push_back(time_once(entrants[i]));
      medians[i] = median_of(samples[i]);
    }
    best = medians.empty() ? 0 : std::ranges::min(medians);
  }
  return medians;
}

Race::Entrant::Entrant(const Race& race, const Program& program)
    : launcher(race.subject_.device, program, race.subject_.options, race.target_),
      workspace(race.subject_, launcher.program(), race.rehearsal_.symbols()) {
  launcher.set_symbols(race.rehearsal_.symbols());
  std::ranges::copy_n(race.rehearsal_.locations().begin(), race.node_,
                      workspace.locations().begin());
}

Race::Race(const Subject& subject, const Target& target, const Rehearsal& rehearsal, NodeId node)
    : subject_(subject),
      target_(target),
      rehearsal_(rehearsal),
      node_(node),
      comparison_(subject.device, subject.options, target, rehearsal.program().tensors[node],
                  rehearsal.symbols()) {}

bool Race::check(Entrant& entrant) {
  const Program& program = entrant.launcher.program();
  gpu::Commands commands(subject_.device.context, 2);
  entrant.workspace.provide(program.kernels, commands);
  commands.timestamp();
  record_in_turn(commands, subject_.device.capabilities().target, entrant.launcher, 0,
                 int(program.kernels.size()), entrant.workspace.locations(), rehearsal_.symbols());
  commands.timestamp();
  const double microseconds = time_once(commands);
  if (repeats_ == 0) plan_repeats(program, microseconds);
  const double error =
      comparison_.error(rehearsal_.locations()[node_], entrant.workspace.locations()[node_]);
  return error <= tolerance_of(subject_.graph.nodes[node_], subject_.options);
}

// In a call, a kernel finds its activations in the cache, but not its weights unless the whole
// model fits there. So each repeat reads another copy of them, after the cache has been emptied.
void Race::plan_repeats(const Program& program, double microseconds) {
  const auto& context = subject_.device.context;
  const Target& device = context->capabilities().target;
  repeats_ = int(std::clamp(least_microseconds / microseconds, 1.0, double{most_repeats}));
  int64_t model_bytes = 0;
  for (const Constant& constant : subject_.constants) model_bytes += constant.buffer.size();
  const int64_t cache_bytes = cache_bytes_per_unit * device.compute_units;
  if (device.software || model_bytes < cache_bytes / 2) return;

  evictor_ = gpu::Buffer(context, cache_bytes, gpu::Memory::device);
  int64_t bytes = 1;
  for (const Kernel& kernel : program.kernels) {
    for (const Binding& binding : kernel.shader.bindings) {
      const TensorId id = binding.tensor;
      if (id < 0 || id >= node_ || !subject_.constants[id].buffer) continue;
      if (copies_.try_emplace(id).second) bytes += subject_.constants[id].buffer.size();
    }
  }
  repeats_ = int(std::clamp<int64_t>(most_copied_bytes / bytes, 1, repeats_));
  gpu::Commands commands(context);
  for (auto& [id, copies] : copies_) {
    const gpu::Buffer& weight = subject_.constants[id].buffer;
    while (std::ssize(copies) + 1 < repeats_) {
      copies.emplace_back(context, weight.size(), gpu::Memory::device);
      commands.copy(weight, 0, copies.back(), 0, weight.size());
    }
  }
  commands.run();
}

gpu::Commands Race::record_timed(const Entrant& entrant) const {
  const Target& device = subject_.device.capabilities().target;
  gpu::Commands commands(subject_.device.context, 2);
  commands.barrier();
  if (evictor_) commands.clear(evictor_);
  commands.barrier();
  commands.timestamp();
  Locations locations = entrant.workspace.locations();
  for (int repeat = 0; repeat < repeats_; ++repeat) {
    record_in_turn(commands, device, entrant.launcher, 0,
                   int(entrant.launcher.program().kernels.size()), locations, rehearsal_.symbols());
    for (const auto& [id, copies] : copies_) {
      if (repeat < std::ssize(copies)) locations[id].buffer = &copies[repeat];
    }
  }
  commands.timestamp();
  return commands;
}

std::vector<Race::Result> Race::run(const std::vector<Program>& programs) {
  // A candidate may be beyond the driver, or beyond the memory that is left.
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const DeviceError&) {
      if (subject_.device.context->failed()) throw;
    }
  };
  // All at once, so that they compile in parallel.
  std::vector<Kernel> kernels;
  for (const Program& program : programs) {
    kernels.insert(kernels.end(), program.kernels.begin(), program.kernels.end());
  }
  std::vector<std::shared_ptr<const gpu::Pipeline>> pipelines;
  attempt([&] { pipelines = subject_.device.pipelines.get(kernels, subject_.options); });

  std::vector<Result> results(programs.size());
  std::deque<Entrant> entrants;
  std::vector<gpu::Commands> timed;
  std::vector<Result*> results_of_timed;
  for (size_t i = 0; i < programs.size(); ++i) {
    attempt([&] {
      Entrant& entrant = entrants.emplace_back(*this, programs[i]);
      results[i].is_wrong = !check(entrant);
      if (results[i].is_wrong) return;
      timed.push_back(record_timed(entrant));
      results_of_timed.push_back(&results[i]);
    });
  }
  const std::vector<double> times = time_in_turn(timed);
  for (size_t i = 0; i < times.size(); ++i) results_of_timed[i]->microseconds = times[i] / repeats_;
  return results;
}

}  // namespace pumice::runtime
