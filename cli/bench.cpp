#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "commands.hpp"
#include "inputs.hpp"
#include "pumice/pumice.hpp"
#include "report.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

class Stopwatch {
 public:
  /// Milliseconds since the last lap.
  double lap() {
    const Clock::time_point before = std::exchange(start_, Clock::now());
    return std::chrono::duration<double, std::milli>(start_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct Latency {
  double median = 0;
  double fastest = 0;
  double p90 = 0;
  size_t runs = 0;

  Json json() const {
    return {{"median_ms", median}, {"min_ms", fastest}, {"p90_ms", p90}, {"runs", runs}};
  }
  std::string text() const {
    return fmt::format("{:.3f} ms (median of {}; fastest {:.3f}, 90% within {:.3f})", median, runs,
                       fastest, p90);
  }
};

// With `runs` 0, for a second and at least three times.
Latency measure(const Model& model, const std::vector<Tensor>& inputs, size_t runs) {
  model.run(inputs);  // records the commands for these buffers
  std::vector<double> times;
  double total = 0;
  while (runs ? times.size() < runs : times.size() < 3 || total < 1000) {
    Stopwatch watch;
    model.run(inputs);
    total += times.emplace_back(watch.lap());
  }
  std::ranges::sort(times);
  return {times[times.size() / 2], times.front(), times[times.size() * 9 / 10], times.size()};
}

}  // namespace

void bench(const Request& request) {
  Stopwatch watch;
  internal::open_device(request.options);
  const double device_ms = watch.lap();
  const Model model = Model::load(request.model, request.options);
  const double load_ms = watch.lap();

  std::vector<Tensor> inputs = gather_inputs(model, request.inputs, Missing::invent);
  watch.lap();
  model.run(inputs);
  const double first_ms = watch.lap();
  const Latency host = measure(model, inputs, request.runs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!model.inputs()[i].is_number) inputs[i] = internal::resident_for(model, inputs[i]);
  }
  const Latency resident = measure(model, inputs, request.runs);

  if (request.json) {
    return print_json({{"device", model.device().name},
                       {"device_ms", device_ms},
                       {"load_ms", load_ms},
                       {"first_call_ms", first_ms},
                       {"host", host.json()},
                       {"resident", resident.json()},
                       {"dispatches", model.stats().dispatches}});
  }
  print_table({{"device", fmt::format("{} (opened in {:.0f} ms)", model.device().name, device_ms)},
               {"load", fmt::format("{:.1f} ms", load_ms)},
               {"first call", fmt::format("{:.3f} ms", first_ms)},
               {"host to host", host.text()},
               {"resident", resident.text()},
               {"dispatches", std::to_string(model.stats().dispatches)}},
              "<<");
}

}  // namespace pumice::cli
