#include "runtime/api/loading.hpp"

#include "gpu/foreign.hpp"
#include "ir/fail.hpp"
#include "passes/images.hpp"
#include "runtime/api/lowering.hpp"
#include "runtime/api/model_access.hpp"
#include "runtime/device/targets.hpp"
#include "runtime/pipelines/fallback.hpp"
#include "runtime/progress.hpp"
#include "runtime/warnings.hpp"

namespace pumice::runtime {
namespace {

void use_images(Graph& graph, const gpu::Context& context, const Options& options) {
  for (const auto& [place, port] : options.input_images) {
    const bool is_srgb = gpu::image_access(context, port.format, false).decodes_srgb;
    passes::read_from_image(graph, place, port, is_srgb);
  }
  for (const auto& [place, port] : options.output_images) {
    passes::write_to_image(graph, place, port,
                           gpu::image_access(context, port.format, true).pixels);
  }
}

std::map<std::string, Model> load_lowered(const std::function<LoweredMethods()>& lower,
                                          const Options& options) {
  const LoadWatch watch(options);
  // The file is read first, so that its faults are told even where there is no device.
  report_progress("reading the model", 0, 1);
  LoweredMethods graphs = lower();
  report_progress("reading the model", 1, 1);

  const auto device = OpenDevice::get(Device::select(options.device).index, options.limits);
  // Calls that were dropped in flight may hold the memory of a model that is gone.
  device->calls.try_settle_all();
  for (auto& [name, graph] : graphs) use_images(graph, *device->context, options);
  const auto load = [&](const Target& target) {
    const auto shared = std::make_shared<LoadedModel>(device);
    std::map<std::string, Model> models;
    for (const auto& [name, graph] : graphs) {
      auto method = std::make_shared<Method>(shared, graph, options, target);
      models.emplace(name, ModelAccess::make(std::move(method), {shared, &shared->state}));
    }
    return models;
  };
  auto models =
      with_fallback(options, planning_target(device->capabilities().target, options), load);
  for (const auto& [name, graph] : graphs) {
    for (const std::string& warning : graph.warnings) warn(options, warning);
  }
  return models;
}

Model load_only(const std::function<Graph()>& lower, const Options& options) {
  const auto only = [&] {
    LoweredMethods graphs;
    graphs[""] = lower();
    return graphs;
  };
  return load_lowered(only, options).at("");
}

}  // namespace

Model load_model(const formats::ModelFile& file, const Options& options) {
  return load_only([&] { return lower_file(file, options); }, options);
}

Model load_graph(const aten::Graph& graph, const Options& options) {
  return load_only([&] { return lower_graph(graph, options); }, options);
}

std::map<std::string, Model> load_methods(const formats::ModelFile& file, const Options& options) {
  if (!options.method.empty()) {
    fail<InputError>("option 'method' picks one method, but load_methods loads them all");
  }
  if (!options.input_images.empty() || !options.output_images.empty()) {
    fail<InputError>("images are for the ports of one method, but load_methods loads them all");
  }
  return load_lowered([&] { return lower_methods(file, options); }, options);
}

}  // namespace pumice::runtime
