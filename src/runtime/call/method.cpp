#include "runtime/call/method.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "passes/prepare.hpp"
#include "platform/interrupt.hpp"
#include "runtime/call/describe.hpp"
#include "runtime/call/overflow.hpp"
#include "runtime/plan/queries.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {
namespace {

Graph without_nodes(const Graph& graph) {
  return {.symbols = graph.symbols,
          .inputs = graph.inputs,
          .outputs = graph.outputs,
          .states = graph.states,
          .requirements = graph.requirements,
          .warnings = graph.warnings};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Method::Method(std::shared_ptr<LoadedModel> model, Graph lowered, const Options& options,
               const Target& target)
    : model_(std::move(model)),
      segment_(*model_, passes::prepare(std::move(lowered), options, target), options, target),
      signature_(without_nodes(segment_.graph())),
      inputs_(describe_ports(signature_.inputs)),
      outputs_(describe_ports(signature_.outputs)),
      ports_(model_->device, signature_, segment_.poisons()),
      guards_(options.guards) {
  if (signature_.symbols.empty()) check_sizes({});
}

Method::Method(std::shared_ptr<OpenDevice> device, Graph lowered, const Options& options,
               const Target& target)
    : Method(std::make_shared<LoadedModel>(std::move(device)), std::move(lowered), options,
             target) {}

void Method::check_sizes(const std::vector<int64_t>& symbols) {
  for (const std::string& warning : check_requirements(signature_, symbols, guards_)) {
    if (warned_.insert(warning).second) warn(warning);
  }
}

void Method::set_symbols(const std::vector<int64_t>& symbols) {
  if (segment_.is_set_for(symbols)) return;
  check_sizes(symbols);
  segment_.set_symbols(symbols);
}

void Method::submit(Call& call) {
  call.outputs = ports_.open(call.arguments, segment_.plan());
  call.commands = &segment_.recording(ports_);
  segment_.plan().launcher().reports().prepare();
  // One submission does all of its work or none, but a later one may fail after an earlier has run.
  if (!signature_.states.empty() && call.commands->is_split()) model_->state.is_torn = true;
  call.commands->submit();
}

std::vector<Overflow> Method::wait(Call& call) {
  call.commands->wait();
  model_->state.is_torn = false;
  Launcher& launcher = segment_.plan().launcher();
  dispatches_ = launcher.dispatches();
  return launcher.reports().read(segment_.graph().faults);
}

void Method::run_wider(Call& call, const std::vector<Overflow>& overflows) {
  State& state = model_->state;
  const std::string cause = describe_overflow(segment_.graph(), overflows.front());
  const auto undo = [&] {
    state.is_torn = !signature_.states.empty();
    state.is_torn = !state.restore(signature_);
  };
  undo();
  widen_until_no_overflow(segment_.graph(), overflows, [&](Graph wider) {
    segment_.replace_graph(std::move(wider), call.arguments.symbols);
    submit(call);
    std::vector<Overflow> more = wait(call);
    if (!more.empty()) undo();
    return more;
  });
  warn(cause + ", so the call ran again with it in fp32, where it stays");
}

std::vector<Tensor> Method::run(const std::vector<Tensor>& inputs) {
  const Arguments arguments = read_arguments(signature_, *model_->device, inputs);
  const auto turn = model_->take_turn();
  set_symbols(arguments.symbols);
  if (model_->state.is_torn) {
    fail<DeviceError>("an earlier failure left the model's state half written: call reset()");
  }
  // A stateful call ignores Ctrl-C, as stopping midway would leave the state half written.
  const platform::Uninterrupted whole(!signature_.states.empty());
  Call call{arguments};
  try {
    submit(call);
    if (const auto overflows = wait(call); !overflows.empty()) run_wider(call, overflows);
  } catch (const DeviceError&) {
    segment_.recover();
    throw;
  }
  ports_.close(call.outputs);
  return std::move(call.outputs);
}

void Method::reset() {
  const auto turn = model_->take_turn();
  const platform::Uninterrupted whole(true);
  model_->state.reset();
}

std::vector<std::vector<double>> Method::time_kernels(const Arguments& arguments, int runs) {
  Plan& plan = segment_.plan();
  const std::vector<Tensor> outputs = ports_.open(arguments, plan);
  const State state = model_->state.copy();
  gpu::Commands commands = segment_.record_timed(ports_, state);
  plan.launcher().reports().prepare();
  // The first run warms caches and clocks.
  commands.run();
  std::vector<std::vector<double>> samples(plan.program().kernels.size());
  for (int run = 0; run < runs; ++run) {
    commands.run();
    const std::vector<double> times = commands.times();
    for (size_t i = 0; i < samples.size(); ++i) {
      samples[i].push_back(times[2 * i + 1] - times[2 * i]);
    }
  }
  // A profile has no outputs for an overflow to spoil, but a bad index is still the caller's fault.
  plan.launcher().reports().read(segment_.graph().faults);
  return samples;
}

std::vector<internal::KernelProfile> Method::profile(const std::vector<Tensor>& inputs, int runs) {
  if (runs < 1) fail<InputError>("a profile takes at least one run, not {}", runs);
  const Arguments arguments = read_arguments(signature_, *model_->device, inputs);
  const auto turn = model_->take_turn();
  set_symbols(arguments.symbols);
  std::vector<std::vector<double>> samples;
  try {
    samples = time_kernels(arguments, runs);
  } catch (const DeviceError&) {
    segment_.recover();
    throw;
  }
  auto rows = list_kernels(segment_.graph(), segment_.plan(), arguments.symbols);
  for (size_t i = 0; i < rows.size(); ++i) rows[i].microseconds = median(samples[i]);
  return rows;
}

Stats Method::stats_unlocked() const {
  Stats stats = segment_.stats();
  stats.dispatches = dispatches_;
  return stats;
}

Stats Method::stats() const {
  const auto turn = model_->take_turn();
  return stats_unlocked();
}

std::string Method::describe() const {
  const auto turn = model_->take_turn();
  return describe_as_json(segment_.graph(), segment_.plan(), device(), stats_unlocked(),
                          model_->state.bytes());
}

}  // namespace pumice::runtime
