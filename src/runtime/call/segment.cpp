#include "runtime/call/segment.hpp"

#include <algorithm>

#include "passes/images.hpp"
#include "passes/prepare.hpp"
#include "platform/interrupt.hpp"
#include "platform/system.hpp"
#include "runtime/call/arguments.hpp"
#include "runtime/call/overflow.hpp"
#include "runtime/model/constants.hpp"
#include "runtime/pipelines/fallback.hpp"
#include "runtime/plan/queries.hpp"
#include "runtime/tuning/store.hpp"
#include "runtime/tuning/tuner.hpp"

namespace pumice::runtime {
namespace {

int64_t port_bytes(const Graph& graph, const Plan& plan) {
  int64_t bytes = 0;
  for (const Endpoint& input : graph.inputs) bytes += plan.room(input.node);
  for (const Endpoint& output : graph.outputs) bytes += plan.room(output.node);
  return bytes;
}

}  // namespace

Segment::Segment(LoadedModel& model, Graph lowered, const Options& options, const Target& target)
    : model_(model),
      options_(options),
      target_(with_stored_choices(model.device->capabilities(), options, target)),
      poison_(platform::environment_flag("PUMICE_POISON")),
      inherited_requirements_(lowered.requirements.size()),
      graph_(passes::prepare(std::move(lowered), options, target)),
      faults_(graph_.faults),
      arena_(model.device->context) {
  platform::stop_if_interrupted();
  check_element_counts(graph_, typical_symbols(graph_));
  widen_until_no_overflow(graph_, load(), [&](Graph wider) {
    graph_ = std::move(wider);
    return load();
  });
  if (options_.tune) tune_kernels();
  model_.weights.keep(graph_, constants_);
  model_.weight_bytes += new_weight_bytes_;
  model_.state.allocate();
  // This lets go of the file.
  for (Node& node : graph_.nodes) node.bytes = {};
  if (graph_.symbols.empty()) {
    set_symbols({});
  } else {
    plan_->reset();
  }
}

void Segment::tune_kernels() {
  // There is no image of the application's yet, so buffers stand in.
  const Graph graph = passes::without_images(graph_);
  tune({*model_.device, graph, constants_, options_}, target_, model_.tuning);
  plan_ = make_plan(graph_, typical_symbols(graph_));
  plans_ = {plan_};
}

std::vector<Overflow> Segment::load() {
  OpenDevice& device = *model_.device;
  constants_.clear();
  plans_.clear();
  plan_.reset();
  ConstantBuilder builder(device, graph_, model_.weights.find(graph_), options_, target_);
  plan_ = std::make_shared<Plan>(device, graph_, options_, target_, typical_symbols(graph_));
  plans_ = {plan_};
  note_shaders(builder.program());
  note_shaders(plan_->program());

  // The typical sizes of a dynamic model only choose its first kernels. Its calls size the memory.
  const int64_t call_bytes =
      graph_.symbols.empty() ? plan_->needs().bytes() + port_bytes(graph_, *plan_) : 0;
  check_available(*device.context, builder.new_bytes() + model_.state.missing_bytes() + call_bytes,
                  "the model");
  new_weight_bytes_ = builder.new_bytes();
  constants_ = builder.run(poison_);
  return builder.overflows();
}

void Segment::note_shaders(const Program& program) {
  for (const Kernel& kernel : program.kernels) {
    shaders_.insert(std::hash<std::string>()(kernel.shader.source));
  }
}

std::shared_ptr<Plan> Segment::make_plan(const Graph& graph, const std::vector<int64_t>& symbols) {
  check_element_counts(graph, symbols);
  auto plan = with_fallback(options_, target_, [&](const Target& target) {
    return std::make_shared<Plan>(*model_.device, graph, options_, target, symbols);
  });
  note_shaders(plan->program());
  return plan;
}

std::shared_ptr<Plan> Segment::plan_for(const std::vector<int64_t>& symbols) {
  if (plan_->serves(symbols)) return plan_;
  for (const auto& plan : plans_) {
    if (plan != plan_ && plan->serves(symbols)) return plan;
  }
  return plans_.emplace_back(make_plan(graph_, symbols));
}

void Segment::drop_recordings(const Plan* plan) {
  for (Frame& frame : frames_) {
    std::erase_if(frame.recordings,
                  [&](const auto& one) { return plan == nullptr || one->plan.get() == plan; });
  }
}

void Segment::set_symbols(const std::vector<int64_t>& symbols) {
  if (symbols_ == symbols) return;
  check_requirements(std::span(graph_.requirements).subspan(inherited_requirements_), symbols,
                     options_.guards);
  symbols_.reset();
  plan_ = plan_for(symbols);
  if (plan_->reserve(symbols)) drop_recordings(plan_.get());
  if (!arena_.holds(plan_->needs())) {
    drop_recordings();
    try {
      arena_.grow(plan_->needs());
    } catch (const DeviceError&) {
      // Smaller sizes may still fit.
      for (const auto& plan : plans_) plan->reset();
      throw;
    }
  }
  symbols_ = symbols;
}

void Segment::replace_graph(Graph graph, const std::vector<int64_t>& symbols) {
  plan_ = make_plan(graph, symbols);
  plans_ = {plan_};
  drop_recordings();
  symbols_.reset();
  ++widenings_;
  graph_ = std::move(graph);
  set_symbols(symbols);
}

void Segment::recover() {
  // A recording may be unfinished, and the room reserved for this call too much to allocate.
  drop_recordings();
  symbols_.reset();
  plan_->reset();
}

void Segment::add_to(Stats& stats) const {
  stats.recordings += recording_count_;
  for (const auto& plan : plans_) stats.uniform_bytes += plan->launcher().uniform_bytes();
  // Before its first call, a dynamic model reports what typical sizes would take.
  stats.arena_bytes += std::max(arena_.bytes(), plan_->needs().bytes());
}

}  // namespace pumice::runtime
