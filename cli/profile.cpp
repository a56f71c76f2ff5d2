#include <fmt/ranges.h>

#include <algorithm>

#include "commands.hpp"
#include "inputs.hpp"
#include "report.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

using internal::KernelProfile;

constexpr int default_runs = 10;
constexpr size_t sources_shown = 4;

double billions_per_second(int64_t count, const KernelProfile& kernel) {
  return kernel.microseconds > 0 ? static_cast<double>(count) / kernel.microseconds / 1e3 : 0;
}

Json kernel_json(const KernelProfile& kernel) {
  Json sources = Json::array();
  for (const internal::SourceNode& node : kernel.sources) {
    sources.push_back({{"name", node.name}, {"op", node.op}, {"module", node.module}});
  }
  return {{"name", kernel.name},
          {"shader", kernel.shader},
          {"tier", name_of(kernel.tier)},
          {"level", kernel.level},
          {"groups", kernel.groups},
          {"registers", kernel.registers ? Json(*kernel.registers) : Json()},
          {"spills", kernel.spills ? Json(*kernel.spills) : Json()},
          {"microseconds", kernel.microseconds},
          {"bytes", kernel.bytes},
          {"flops", kernel.flops},
          {"gb_per_second", billions_per_second(kernel.bytes, kernel)},
          {"gflop_per_second", billions_per_second(kernel.flops, kernel)},
          {"sources", sources}};
}

// Chrome's trace format. The kernels were timed one by one, so they are laid end to end.
Json trace(const std::vector<KernelProfile>& kernels, const std::string& device) {
  Json events = Json::array();
  events.push_back(
      {{"ph", "M"}, {"name", "process_name"}, {"pid", 1}, {"args", {{"name", device}}}});
  double start = 0;
  for (const KernelProfile& kernel : kernels) {
    events.push_back({{"ph", "X"},
                      {"name", kernel.name},
                      {"cat", kernel.shader},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", start},
                      {"dur", kernel.microseconds},
                      {"args", kernel_json(kernel)}});
    start += kernel.microseconds;
  }
  return {{"traceEvents", events}};
}

std::string sources_text(const KernelProfile& kernel) {
  std::vector<std::string> names;
  for (const internal::SourceNode& node : kernel.sources) {
    names.push_back(names.size() < sources_shown ? node.name : "...");
    if (names.size() > sources_shown) break;
  }
  const std::string module = kernel.sources.empty() ? "" : kernel.sources.front().module;
  return fmt::format("{}{}{}", module, module.empty() ? "" : ": ", fmt::join(names, ", "));
}

std::string count_text(std::optional<int64_t> count) { return count ? std::to_string(*count) : ""; }

void print_kernels(const std::vector<KernelProfile>& kernels, double total) {
  std::vector<Row> rows = {{"kernel", "tier", "groups", "us", "%", "GB/s", "GFLOP/s", "source"}};
  const bool has_registers = std::ranges::any_of(
      kernels, [](const KernelProfile& kernel) { return kernel.registers.has_value(); });
  const auto add_before_source = [&](const Row& cells) {
    if (has_registers) rows.back().insert(rows.back().end() - 1, cells.begin(), cells.end());
  };
  add_before_source({"registers", "spills"});
  for (const KernelProfile& kernel : kernels) {
    rows.push_back(
        {kernel.name, std::string(name_of(kernel.tier)), std::to_string(kernel.groups),
         fmt::format("{:.1f}", kernel.microseconds),
         fmt::format("{:.1f}", total > 0 ? 100 * kernel.microseconds / total : 0),
         fmt::format("{:.1f}", billions_per_second(kernel.bytes, kernel)),
         kernel.flops ? fmt::format("{:.1f}", billions_per_second(kernel.flops, kernel)) : "",
         sources_text(kernel)});
    add_before_source({count_text(kernel.registers), count_text(kernel.spills)});
  }
  rows.push_back({"total", "", "", fmt::format("{:.1f}", total)});
  print_table(rows, has_registers ? "<<>>>>>>><" : "<<>>>>><");
}

}  // namespace

void profile(const Request& request) {
  const Model model = Model::load(request.model, request.options);
  const std::vector<KernelProfile> kernels =
      internal::profile(model, gather_inputs(model, request.inputs, Missing::invent),
                        request.runs ? request.runs : default_runs);
  if (!request.trace.empty()) {
    internal::write_file(request.trace, json_text(trace(kernels, model.device().name)));
  }

  double total = 0;
  for (const KernelProfile& kernel : kernels) total += kernel.microseconds;
  if (!request.json) return print_kernels(kernels, total);
  Json list = Json::array();
  for (const KernelProfile& kernel : kernels) list.push_back(kernel_json(kernel));
  print_json({{"device", model.device().name}, {"microseconds", total}, {"kernels", list}});
}

}  // namespace pumice::cli
