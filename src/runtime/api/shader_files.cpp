// What `pumice shaders` writes.
#include <map>
#include <mutex>

#include "formats/language_model.hpp"
#include "formats/model.hpp"
#include "ir/fail.hpp"
#include "kernels/select/classes.hpp"
#include "kernels/select/select.hpp"
#include "kernels/select/variants.hpp"
#include "passes/prepare.hpp"
#include "passes/script.hpp"
#include "platform/file.hpp"
#include "platform/system.hpp"
#include "runtime/api/lowering.hpp"
#include "runtime/device/open_device.hpp"
#include "runtime/device/targets.hpp"
#include "runtime/generation/sampler_graph.hpp"
#include "runtime/internal.hpp"
#include "runtime/pipelines/parallel.hpp"
#include "runtime/pipelines/shader_supply.hpp"
#include "runtime/tuning/store.hpp"

namespace pumice::internal {
namespace {

namespace fs = std::filesystem;
using shader::Shipped;

/// By the names of their files.
using Shaders = std::map<std::string, Shader>;

std::vector<Target> targets_for(const Options& options) {
  if (options.limits == Limits::minimum) return runtime::portable_targets(options.tier);
  try {
    const int index = Device::select(options.device).index;
    const auto device = runtime::OpenDevice::get(index, options.limits);
    const gpu::Capabilities& capabilities = device->capabilities();
    return {runtime::with_stored_choices(
        capabilities, {.cache = options.cache},
        runtime::planning_target(capabilities.target, {.tier = options.tier}))};
  } catch (const DeviceError& error) {
    fail<DeviceError>("{} (`--limits minimum` needs no device)", error.what());
  }
}

/// The segments of the method that `load` picks and, unless the options name one, those of all the
/// methods as `load_methods` has them. One of the two must work.
std::vector<Graph> segments_in(const formats::ModelFile& model, Options options) {
  options.guards = Guards::warn;
  std::vector<Graph> segments;
  const auto add = [&](Graph lowered) {
    std::ranges::move(passes::split_into_segments(std::move(lowered)).segments,
                      std::back_inserter(segments));
  };
  const bool takes_all = options.method.empty() && model.has_several_methods();
  try {
    add(runtime::lower_file(model, options));
  } catch (const InputError&) {
    // No method is the usual one.
    if (!takes_all) throw;
  }
  if (!takes_all) return segments;
  try {
    for (auto& [name, graph] : runtime::lower_methods(model, options)) add(std::move(graph));
  } catch (const UnsupportedError&) {
    if (segments.empty()) throw;
  }
  return segments;
}

/// Graphs, and the options that they will be loaded with.
struct Load {
  std::vector<Graph> segments;
  Options options;
};

/// A Generator also loads samplers, and may pick another precision than `Model::load` does.
std::vector<Load> loads_of(const formats::ModelFile& model, const Options& options) {
  std::vector<Load> loads = {{segments_in(model, options), options}};
  const std::optional<formats::LanguageModel> description = formats::read_language_model(model);
  if (!description) return loads;
  if (options.precision == Precision::model && description->usual_precision() != Precision::model) {
    loads.push_back({loads.front().segments, options});
    loads.back().options.precision = description->usual_precision();
  }
  Load& samplers = loads.emplace_back(Load{{}, llm::sampler_options(options)});
  for (const llm::SamplerKind kind : llm::sampler_kinds) {
    const aten::Graph sampler = llm::sampler_graph(kind, description->vocab_size);
    std::ranges::move(
        passes::split_into_segments(runtime::lower_graph(sampler, samplers.options)).segments,
        std::back_inserter(samplers.segments));
  }
  return loads;
}

Shaders shaders_of(const std::vector<Load>& loads, const Target& target) {
  Shaders shaders;
  const auto collect = [&](const Program& program) {
    for (const Kernel& kernel : program.kernels) {
      shaders.try_emplace(Shipped::name_of(kernel.shader), kernel.shader);
    }
  };
  for (const auto& [segments, options] : loads) {
    for (const Graph& segment : segments) {
      const Graph graph = passes::prepare(segment, options, target);
      collect(kernels::select_constants(graph, target));
      kernels::for_each_class(graph, options, target, collect);
    }
  }
  return shaders;
}

/// Also lists them in `index`, if there is one.
std::vector<ShaderFiles> write(const Shaders& shaders, const Options& options,
                               const fs::path& folder, Shipped* index) {
  std::error_code error;
  fs::create_directories(platform::unlimited(folder), error);
  if (error) {
    fail<FormatError>("cannot create '{}': {}", platform::to_string(folder), error.message());
  }
  std::vector<ShaderFiles> files;
  for (const auto& [name, shader] : shaders) {
    files.push_back({name, shader.tier, folder / (name + ".comp"), folder / (name + ".spv")});
  }
  shader::Cache cache(platform::cache_folder(options.cache));
  runtime::ShaderSupply supply(options, cache);
  std::mutex mutex;
  runtime::in_parallel("compiling shaders", files.size(), [&](size_t i) {
    const Shader& shader = shaders.at(files[i].name);
    const shader::Spirv spirv = supply.get(shader);
    write_file(files[i].glsl, shader.source);
    platform::write_file(files[i].spirv, std::as_bytes(std::span(spirv)));
    const std::scoped_lock lock(mutex);
    if (index != nullptr) index->add(shader, spirv);
  });
  supply.report();
  cache.trim();
  return files;
}

}  // namespace

std::vector<ShaderFiles> write_model_shaders(const fs::path& model, const Options& options,
                                             const fs::path& folder) {
  const std::vector<Load> loads = loads_of(formats::ModelFile(model), options);
  const std::vector<Target> targets = targets_for(options);
  std::vector<Shaders> by_target(targets.size());
  runtime::in_parallel("planning for devices", targets.size(), [&](size_t i) {
    try {
      by_target[i] = shaders_of(loads, targets[i]);
    } catch (const UnsupportedError&) {
      // Only the first target must do. Devices like the others will refuse the model at load.
      if (i == 0) throw;
    }
  });
  Shaders shaders;
  for (Shaders& some : by_target) shaders.merge(some);

  Shipped index = Shipped::create(folder, targets);
  std::vector<ShaderFiles> files = write(shaders, options, folder, &index);
  index.write_index();
  return files;
}

std::vector<ShaderFiles> write_template_shaders(const Options& options, const fs::path& folder) {
  Shaders shaders;
  for (const auto& [name, shader] : kernels::all_variants()) shaders.emplace(name, shader);
  return write(shaders, {.cache = options.cache}, folder, nullptr);
}

}  // namespace pumice::internal
