#include "runtime/pipelines/pipelines.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>

#include "ir/fail.hpp"
#include "platform/interrupt.hpp"
#include "platform/system.hpp"
#include "runtime/pipelines/parallel.hpp"
#include "runtime/pipelines/shader_supply.hpp"
#include "shader/digest.hpp"
#include "shader/footprint.hpp"

namespace pumice::runtime {
namespace {

using gpu::DescriptorType;

// What a driver's cache holds when it holds no pipeline.
constexpr size_t cache_header_bytes = 32;

DescriptorType type_of(const Binding& binding) {
  switch (binding.kind) {
    case Binding::Kind::sampled_image:
      return DescriptorType::sampled_image;
    case Binding::Kind::storage_image:
      return DescriptorType::storage_image;
    case Binding::Kind::reports:
      return DescriptorType::storage_texel_buffer;
    case Binding::Kind::uniforms:
      return DescriptorType::uniform_buffer;
    default:
      return DescriptorType::storage_buffer;
  }
}

/// Everything that its pipeline depends on.
std::string key_of(const Shader& shader) {
  std::string key = fmt::format("{} {} ", int(shader.tier), shader.push_constants.size());
  for (const Binding& binding : shader.bindings) key += char('a' + int(type_of(binding)));
  return key + '\n' + shader.source;
}

void check_limits(const Shader& shader, const gpu::PipelineSpec& spec, const Target& target) {
  const auto check = [](const char* what, int64_t needed, int64_t limit) {
    if (needed <= limit) return;
    fail<gpu::PipelineError>("it needs {} {}, and the limit is {}", needed, what, limit);
  };
  const auto count = [&](DescriptorType type) { return std::ranges::count(spec.bindings, type); };
  const shader::Footprint footprint = shader::footprint(spec.spirv);
  check("storage buffers", count(DescriptorType::storage_buffer), target.storage_buffers);
  check("storage images",
        count(DescriptorType::storage_image) + count(DescriptorType::storage_texel_buffer),
        target.storage_images);
  check("sampled images", count(DescriptorType::sampled_image), target.sampled_images);
  check("bytes of push constants", spec.push_constant_bytes, target.push_constant_bytes);
  check("bytes of uniforms", 4 * std::ssize(shader.uniforms), target.uniform_bytes);
  check("invocations per group", footprint.invocations, target.max_invocations);
  check("bytes of shared memory", footprint.shared_bytes, target.shared_bytes);
}

/// For tests of drivers: a line of JSON on standard error, with what the driver tells of it.
gpu::Pipeline build_and_log(const std::shared_ptr<gpu::Context>& context, const Shader& shader,
                            const gpu::PipelineSpec& spec, std::vector<std::byte>& binary) {
  // One at a time, as the clock counts all threads.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::clock_t start = std::clock();
  gpu::Pipeline pipeline(context, spec, binary);
  const double seconds = double(std::clock() - start) / CLOCKS_PER_SEC;
  const auto& [registers, spills, all] = pipeline.statistics();
  platform::log(fmt::format(
      R"(pipeline {{"name": "{}", "subgroup_size": {}, "seconds": {}, "registers": {}, )"
      R"("spills": {}, "statistics": {}}})",
      shader::Shipped::name_of(shader), spec.subgroup_size, seconds, registers.value_or(-1),
      spills.value_or(-1), all));
  return pipeline;
}

gpu::Pipeline build(const std::shared_ptr<gpu::Context>& context, const Shader& shader,
                    const shader::Spirv& spirv, shader::Cache& cache) {
  gpu::PipelineSpec spec{.spirv = spirv,
                         .push_constant_bytes = int(4 * shader.push_constants.size()),
                         .subgroup_size = shader.needs.subgroup_size};
  for (const Binding& binding : shader.bindings) spec.bindings.push_back(type_of(binding));

  // A driver cache per pipeline, so that a load reads only what it needs and threads share nothing.
  const std::string key =
      fmt::format("{} {} {}", context->capabilities().identity,
                  shader::digest(std::as_bytes(std::span(spirv)))[0], key_of(shader));
  std::vector<std::byte> binary = cache.find(key).value_or(std::vector<std::byte>());
  const size_t cached_bytes = binary.size();
  try {
    check_limits(shader, spec, context->capabilities().target);
    gpu::Pipeline pipeline = platform::environment_flag("PUMICE_LOG_PIPELINES")
                                 ? build_and_log(context, shader, spec, binary)
                                 : gpu::Pipeline(context, spec, binary);
    if (binary.size() > std::max(cached_bytes, cache_header_bytes)) cache.store(key, binary);
    return pipeline;
  } catch (const gpu::PipelineError& error) {
    const std::string message =
        fmt::format("shader '{}' of tier {}: {}", shader.name, name_of(shader.tier), error.what());
    if (const Tier tier = shader.needs.tier(); tier > Tier::baseline)
      throw TierError(message, tier);
    throw DeviceError(message);
  }
}

struct Wanted {
  const Shader* shader = nullptr;
  std::shared_ptr<const gpu::Pipeline> pipeline;
};

void build_all(const std::shared_ptr<gpu::Context>& context, std::span<Wanted* const> missing,
               const Options& options) {
  shader::Cache cache(platform::cache_folder(options.cache));
  ShaderSupply supply(options, cache);
  in_parallel("compiling shaders", missing.size(), [&](size_t i) {
    platform::stop_if_interrupted();
    const Shader& shader = *missing[i]->shader;
    missing[i]->pipeline =
        std::make_shared<const gpu::Pipeline>(build(context, shader, supply.get(shader), cache));
  });
  supply.report();
  cache.trim();
}

}  // namespace

std::vector<std::shared_ptr<const gpu::Pipeline>> Pipelines::get(std::span<const Kernel> kernels,
                                                                 const Options& options) {
  std::unordered_map<std::string, Wanted> distinct;
  std::vector<Wanted*> by_kernel;
  std::vector<Wanted*> missing;
  for (const Kernel& kernel : kernels) {
    const auto [entry, fresh] = distinct.try_emplace(key_of(kernel.shader), Wanted{&kernel.shader});
    Wanted& wanted = entry->second;
    by_kernel.push_back(&wanted);
    if (!fresh) continue;
    const std::scoped_lock lock(mutex_);
    if (const auto it = live_.find(entry->first); it != live_.end()) {
      wanted.pipeline = it->second.lock();
    }
    if (!wanted.pipeline) missing.push_back(&wanted);
  }

  build_all(context_, missing, options);

  const std::scoped_lock lock(mutex_);
  std::erase_if(live_, [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [key, wanted] : distinct) live_.try_emplace(key, wanted.pipeline);
  std::vector<std::shared_ptr<const gpu::Pipeline>> pipelines;
  pipelines.reserve(kernels.size());
  for (const Wanted* wanted : by_kernel) pipelines.push_back(wanted->pipeline);
  return pipelines;
}

}  // namespace pumice::runtime
