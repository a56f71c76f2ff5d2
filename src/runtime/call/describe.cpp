#include "runtime/call/describe.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/plan/queries.hpp"

namespace pumice::runtime {
namespace {

using Json = nlohmann::ordered_json;

std::vector<internal::SourceNode> sources_of(const Graph& graph, const Kernel& kernel) {
  std::vector<internal::SourceNode> sources;
  for (const int id : graph.nodes[kernel.node].sources) {
    const Source& source = graph.sources[id];
    sources.push_back({source.name, source.op, source.module});
  }
  return sources;
}

/// A fixed size is a number, and a dynamic one has its formula and its range.
Json ports_json(std::span<const Endpoint> endpoints) {
  Json ports = Json::array();
  for (const TensorInfo& port : describe_ports(endpoints)) {
    Json shape = Json::array();
    for (const auto& [min, max, symbol] : port.shape) {
      const Json range = {{"symbol", symbol}, {"min", min}, {"max", max ? Json(*max) : Json()}};
      shape.push_back(symbol.empty() ? Json(min) : range);
    }
    ports.push_back({{"name", port.name},
                     {"dtype", name_of(port.dtype)},
                     {"shape", shape},
                     {"is_number", port.is_number}});
  }
  return ports;
}

const char* role_of(const Graph& graph, TensorId id) {
  if (id >= std::ssize(graph.nodes)) return "scratch";
  const Node& node = graph.nodes[id];
  if (node.kind == Kind::input) {
    return std::ranges::count(graph.inputs, id, &Endpoint::node) > 0 ? "input" : "state";
  }
  if (fixed_at_load(node)) return "weight";
  const bool is_output = std::ranges::count(graph.results(), id) > 0;
  return is_output ? "output" : "activation";
}

Json tensors_json(const Graph& graph, const Program& program, const Kernel& kernel, bool written) {
  Json tensors = Json::array();
  std::vector<TensorId> seen;
  for (const Binding& binding : kernel.shader.bindings) {
    const TensorId id = binding.tensor;
    if (id < 0 || binding.written != written || std::ranges::count(seen, id) > 0) continue;
    seen.push_back(id);
    const TensorPlan& tensor = program.tensors[id];
    Json shape = Json::array();
    for (const Expr& size : tensor.shape) {
      const auto fixed = size.constant();
      shape.push_back(fixed ? Json(*fixed) : Json(size.to_string()));
    }
    tensors.push_back({{"id", id},
                       {"role", role_of(graph, id)},
                       {"storage", name_of(tensor.layout.storage)},
                       {"packing", name_of(tensor.layout.packing())},
                       {"dtype", name_of(tensor.layout.dtype)},
                       {"shape", shape}});
  }
  return tensors;
}

// Levels count on from one segment to the next.
void add_kernels_json(const Segment& segment, size_t place, Json& kernels) {
  const Graph& graph = segment.graph();
  const Plan& plan = segment.plan();
  const size_t first_level = kernels.empty() ? 0 : kernels.back().at("level").get<size_t>() + 1;
  for (size_t level = 0; level < plan.levels().size(); ++level) {
    for (const int id : plan.levels()[level]) {
      const Kernel& kernel = plan.program().kernels[id];
      Json sources = Json::array();
      for (const auto& [name, op, module] : sources_of(graph, kernel)) {
        sources.push_back({{"name", name}, {"op", op}, {"module", module}});
      }
      const gpu::PipelineStatistics& compiled = plan.launcher().pipeline(id).statistics();
      kernels.push_back({{"name", kernel.name},
                         {"shader", kernel.shader.name},
                         {"tier", name_of(kernel.shader.tier)},
                         {"segment", place},
                         {"level", first_level + level},
                         {"registers", compiled.registers ? Json(*compiled.registers) : Json()},
                         {"spills", compiled.spills ? Json(*compiled.spills) : Json()},
                         {"sources", sources},
                         {"inputs", tensors_json(graph, plan.program(), kernel, false)},
                         {"outputs", tensors_json(graph, plan.program(), kernel, true)}});
    }
  }
}

std::vector<internal::KernelProfile> list_kernels(const Graph& graph, const Plan& plan,
                                                  std::span<const int64_t> symbols) {
  std::vector<internal::KernelProfile> rows;
  for (size_t level = 0; level < plan.levels().size(); ++level) {
    for (const int id : plan.levels()[level]) {
      const Kernel& kernel = plan.program().kernels[id];
      const gpu::PipelineStatistics& compiled = plan.launcher().pipeline(id).statistics();
      rows.push_back({.name = kernel.name,
                      .shader = kernel.shader.name,
                      .tier = kernel.shader.tier,
                      .sources = sources_of(graph, kernel),
                      .level = int(level),
                      .groups = kernel.groups.evaluate(symbols),
                      .flops = kernel.flops.evaluate(symbols),
                      .bytes = kernel.bytes.evaluate(symbols),
                      .registers = compiled.registers,
                      .spills = compiled.spills});
      for (const Choice& choice : plan.program().choices) {
        if (id < choice.first_kernel || id >= choice.end_kernel) continue;
        rows.back().problem = choice.problem;
        rows.back().candidate = choice.chosen;
        rows.back().candidates = choice.candidates;
        rows.back().work = choice.work;
      }
    }
  }
  return rows;
}

}  // namespace

void ProfileTable::add(const Segment& segment, std::span<const int64_t> symbols,
                       std::span<const double> microseconds) {
  std::vector<internal::KernelProfile> kernels =
      list_kernels(segment.graph(), segment.plan(), symbols);
  std::string names;
  for (const auto& kernel : kernels) names += kernel.shader + kernel.candidate + ' ';
  const auto [first, is_new] = first_rows_.try_emplace({&segment, names}, rows_.size());
  const int first_level = rows_.empty() ? 0 : rows_.back().level + 1;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (is_new) {
      kernels[i].level += first_level;
      rows_.push_back(kernels[i]);
    }
    internal::KernelProfile& row = rows_[first->second + i];
    row.microseconds += microseconds[i];
    if (is_new) continue;
    row.flops += kernels[i].flops;
    row.bytes += kernels[i].bytes;
  }
}

std::string describe_as_json(const Graph& signature, const std::deque<Segment>& segments,
                             const Device& device, const Stats& stats, int64_t state_bytes) {
  Json kernels = Json::array();
  std::vector<std::string> fallbacks;
  for (size_t place = 0; place < segments.size(); ++place) {
    add_kernels_json(segments[place], place, kernels);
    std::ranges::copy(segments[place].plan().program().fallbacks, std::back_inserter(fallbacks));
  }
  const Json description = {{"inputs", ports_json(signature.inputs)},
                            {"outputs", ports_json(signature.outputs)},
                            {"device",
                             {{"index", device.index},
                              {"name", device.name},
                              {"kind", name_of(device.kind)},
                              {"driver", device.driver},
                              {"tier", name_of(device.tier)}}},
                            {"memory",
                             {{"weight_bytes", stats.weight_bytes},
                              {"state_bytes", state_bytes},
                              {"arena_bytes", stats.arena_bytes},
                              {"uniform_bytes", stats.uniform_bytes}}},
                            {"kernels", kernels},
                            {"fallbacks", fallbacks},
                            {"warnings", signature.warnings}};
  // Names come from the model's file, and need not be valid UTF-8.
  return description.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace pumice::runtime

std::string pumice::internal::to_json(const std::vector<KernelTime>& kernels) {
  using runtime::Json;
  Json list = Json::array();
  for (const KernelTime& kernel : kernels) {
    list.push_back({{"name", kernel.name},
                    {"operators", kernel.operators},
                    {"module", kernel.module},
                    {"flops", kernel.flops},
                    {"bytes", kernel.bytes},
                    {"microseconds", kernel.microseconds}});
  }
  return list.dump(-1, ' ', false, Json::error_handler_t::replace);
}
