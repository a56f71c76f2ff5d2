#include "runtime/call/method.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "platform/interrupt.hpp"
#include "runtime/call/describe.hpp"
#include "runtime/call/script_run.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/plan/queries.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {
namespace {

Graph signature_of(const Graph& graph) {
  const auto written = std::ssize(graph.written_inputs);
  return {.symbols = graph.symbols,
          .inputs = graph.inputs,
          .outputs = {graph.outputs.begin(), graph.outputs.end() - written},
          .requirements = graph.requirements,
          .warnings = graph.warnings,
          .written_inputs = graph.written_inputs};
}

}  // namespace

Method::Method(std::shared_ptr<LoadedModel> model, Graph lowered, const Options& options,
               const Target& target)
    : model_(std::move(model)),
      signature_(signature_of(lowered)),
      inputs_(describe_ports(signature_.inputs)),
      outputs_(describe_ports(signature_.outputs)),
      options_(options) {
  model_->state.add(lowered);
  passes::SplitGraph split = passes::split_into_segments(std::move(lowered));
  script_ = std::move(split.script);
  for (Graph& graph : split.segments) {
    segments_.emplace_back(*model_, std::move(graph), options, target);
  }
  if (signature_.symbols.empty()) check_sizes({});
}

Method::Method(std::shared_ptr<OpenDevice> device, Graph lowered, const Options& options,
               const Target& target)
    : Method(std::make_shared<LoadedModel>(std::move(device)), std::move(lowered), options,
             target) {}

void Method::check_sizes(const std::vector<int64_t>& symbols) {
  if (checked_ == symbols) return;
  for (const std::string& warning :
       check_requirements(signature_.requirements, symbols, options_.guards)) {
    if (warned_.insert(warning).second) warn(options_, warning);
  }
  checked_ = symbols;
}

std::vector<bool> Method::resident_results(const Arguments& arguments) const {
  std::vector<bool> resident(outputs_.size(), arguments.resident);
  for (size_t i = 0; i < arguments.destinations.size(); ++i) {
    resident[i] = arguments.destinations[i].resident();
  }
  for (const int place : signature_.written_inputs) {
    resident.push_back(arguments.inputs[place].resident());
  }
  return resident;
}

bool Method::needs_host(const std::vector<Tensor>& inputs) const {
  return segments_.size() > 1 || !signature_.written_inputs.empty() ||
         reads_resident_inputs(signature_, *model_->device, inputs);
}

Arguments Method::arguments_for(const std::vector<Tensor>& inputs,
                                const std::vector<Tensor>& destinations) const {
  Arguments arguments = read_arguments(signature_, *model_->device, inputs, destinations);
  check_writable(signature_, inputs);
  return arguments;
}

Invocation Method::take_steps(Arguments arguments, State& state) {
  std::vector<bool> resident = resident_results(arguments);
  std::ranges::for_each(arguments.inputs, TensorAccess::require_written);
  check_sizes(arguments.symbols);
  state.require_whole();
  dispatches_ = 0;
  ScriptRun call(script_, model_->device, std::move(arguments), state,
                 [this](int place, const Invocation& invocation) {
                   std::vector<Tensor> outputs = segments_[place].run(invocation);
                   dispatches_ += segments_[place].plan().launcher().dispatches();
                   return outputs;
                 });
  call.take_steps();
  Invocation last = std::move(call).last(std::move(resident));
  last_segment().set_symbols(last.symbols);
  return last;
}

void Method::count_last_segment() { dispatches_ += last_segment().plan().launcher().dispatches(); }

std::vector<Tensor> Method::run(const std::vector<Tensor>& inputs, State& state) {
  Arguments arguments = arguments_for(inputs, {});
  const auto turn = model_->take_turn();
  return run(std::move(arguments), inputs, state);
}

std::vector<Tensor> Method::run(Arguments arguments, const std::vector<Tensor>& inputs,
                                State& state) {
  const Invocation invocation = take_steps(std::move(arguments), state);
  // From here on a call that changes anything ignores Ctrl-C, which would leave that half written.
  const std::vector<int>& written = signature_.written_inputs;
  const platform::Uninterrupted whole(!last_segment().graph().states.empty() || !written.empty());
  std::vector<Tensor> results = last_segment().run(invocation);
  count_last_segment();
  for (size_t i = written.size(); i-- > 0; results.pop_back()) {
    TensorAccess::overwrite(inputs[written[i]], results.back());
  }
  return results;
}

void Method::reset(State& state) {
  const auto turn = model_->take_turn();
  const platform::Uninterrupted whole(true);
  state.reset();
}

std::vector<internal::KernelProfile> Method::profile(const std::vector<Tensor>& inputs, int runs,
                                                     const State& state) {
  if (runs < 1) fail<InputError>("a profile takes at least one run, not {}", runs);
  Arguments arguments = read_arguments(signature_, *model_->device, inputs, {});
  const std::vector<bool> resident = resident_results(arguments);
  const auto turn = model_->take_turn();
  check_sizes(arguments.symbols);
  State copy = state.copy();
  ProfileTable table;
  const auto time = [&](Segment& segment, const Invocation& invocation) {
    const std::vector<double> times = segment.time_kernels(invocation, runs);
    table.add(segment, invocation.symbols, times);
  };
  ScriptRun call(script_, model_->device, std::move(arguments), copy,
                 [&](int place, const Invocation& invocation) {
                   time(segments_[place], invocation);
                   return segments_[place].run(invocation);
                 });
  call.take_steps();
  time(last_segment(), std::move(call).last(resident));
  return table.rows();
}

Stats Method::stats_unlocked() const {
  Stats stats{.dispatches = dispatches_, .weight_bytes = model_->weight_bytes};
  std::unordered_set<size_t> shaders;
  for (const Segment& segment : segments_) {
    segment.add_to(stats);
    shaders.insert(segment.shaders().begin(), segment.shaders().end());
  }
  stats.pipelines = std::ssize(shaders);
  return stats;
}

Stats Method::stats() const {
  const auto turn = model_->lock();
  return stats_unlocked();
}

std::string Method::describe() const {
  const auto turn = model_->lock();
  return describe_as_json(signature_, segments_, device(), stats_unlocked(), model_->state.bytes());
}

}  // namespace pumice::runtime
