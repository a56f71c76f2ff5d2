#include <fmt/ranges.h>

#include "commands.hpp"
#include "ir/fail.hpp"
#include "report.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

using internal::TunedSizes;
using internal::TuningReport;

Json tuning_json(const TuningReport& report, const Device& device) {
  Json problems = Json::array();
  for (const auto& [problem, outcome] : report.problems) {
    problems.push_back(
        {{"problem", problem}, {"default", outcome.by_default}, {"chosen", outcome.chosen}});
  }
  Json calls = Json::array();
  for (const TunedSizes& sizes : report.sizes) {
    Json symbols = Json::object();
    for (const auto& [name, value] : sizes.symbols) symbols[name] = value;
    calls.push_back({{"sizes", symbols},
                     {"microseconds_before", sizes.microseconds_before},
                     {"microseconds", sizes.microseconds}});
  }
  return {{"device", device.name}, {"seconds", report.seconds},
          {"timed", report.timed}, {"untried", report.untried},
          {"calls", calls},        {"problems", problems}};
}

void print_tuning(const TuningReport& report) {
  std::vector<Row> rows = {{"problem", "default", "chosen"}};
  for (const auto& [problem, outcome] : report.problems) {
    if (outcome.chosen == outcome.by_default) continue;
    rows.push_back({problem, outcome.by_default, outcome.chosen});
  }
  if (rows.size() > 1) print_table(rows, "<<<");
  fmt::print(
      "Timed {} candidates in {:.1f} s. {} of {} problems have a faster kernel than the default.\n",
      report.timed, report.seconds, rows.size() - 1, report.problems.size());
  for (const TunedSizes& sizes : report.sizes) {
    std::string at;
    for (const auto& [name, value] : sizes.symbols) at += fmt::format(" {}={}", name, value);
    fmt::print("A call{}{} takes {:.3f} ms on the device, and took {:.3f}.\n",
               at.empty() ? "" : " with", at, sizes.microseconds / 1e3,
               sizes.microseconds_before / 1e3);
  }
  if (report.untried > 0) {
    fmt::print("{} candidates are left. Run this again to go on with them.\n", report.untried);
  }
}

}  // namespace

void tune(const Request& request) {
  Options options = request.options;
  options.tune = true;
  if (!request.precision_is_given) options.precision = internal::generator_precision(request.model);
  const Model model = Model::load(request.model, options);
  const TuningReport& report = internal::tuning_report(model);
  if (!report.is_stored) fail<FormatError>("the tuning could not be stored");
  if (request.json) return print_json(tuning_json(report, model.device()));
  print_tuning(report);
}

}  // namespace pumice::cli
