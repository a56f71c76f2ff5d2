// The commands that run nothing: devices, check and shaders.
#include <fmt/ranges.h>

#include <map>

#include "commands.hpp"
#include "ir/fail.hpp"
#include "platform/file.hpp"
#include "report.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

void add_ports(std::vector<Row>& rows, const char* role, const std::vector<TensorInfo>& ports) {
  for (const TensorInfo& port : ports) {
    std::vector<std::string> sizes;
    for (const Extent& size : port.shape) sizes.push_back(internal::to_string(size));
    const std::string shape =
        port.is_number ? "number" : fmt::format("[{}]", fmt::join(sizes, ", "));
    rows.push_back({role, fmt::format("{}: {} {}", port.name, name_of(port.dtype), shape)});
  }
}

std::string kernel_summary(const Json& kernels) {
  std::map<std::string, int> by_tier;
  for (const Json& kernel : kernels) ++by_tier[kernel.at("tier").get<std::string>()];
  std::vector<std::string> parts;
  for (const auto& [tier, count] : by_tier) parts.push_back(fmt::format("{} {}", count, tier));
  return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, ", "));
}

// Before loading, so that the answer needs no device.
void refuse_unsupported(const Request& request) {
  const std::vector<std::string> missing =
      internal::unsupported_operators(request.model, request.options.method);
  if (missing.empty()) return;
  if (request.json) print_json({{"unsupported", missing}});
  fail<UnsupportedError>(
      "the model uses operators that Pumice lacks:\n  {}\n"
      "pumice.export, in Python, decomposes most such operators into supported ones",
      fmt::join(missing, "\n  "));
}

}  // namespace

void devices(const Request& request) {
  const int best = Device::select().index;
  Json list = Json::array();
  std::vector<Row> rows = {{"", "index", "name", "kind", "tier", "memory", "Vulkan", "driver"}};
  for (const Device& device : Device::list()) {
    list.push_back({{"index", device.index},
                    {"name", device.name},
                    {"kind", name_of(device.kind)},
                    {"tier", name_of(device.tier)},
                    {"memory_bytes", device.memory_bytes},
                    {"vulkan_version", device.vulkan_version},
                    {"driver", device.driver},
                    {"default", device.index == best}});
    rows.push_back({device.index == best ? "*" : "", std::to_string(device.index), device.name,
                    std::string(name_of(device.kind)), std::string(name_of(device.tier)),
                    byte_size(device.memory_bytes), device.vulkan_version, device.driver});
  }
  if (request.json) return print_json(list);
  print_table(rows, "<<<<<><<");
}

void check(const Request& request) {
  refuse_unsupported(request);
  const Model model = Model::load(request.model, request.options);
  const Json description = Json::parse(model.describe());
  if (request.json) return print_json(description);

  const Stats stats = model.stats();
  std::vector<Row> rows = {{"device", model.device().name}};
  add_ports(rows, "input", model.inputs());
  add_ports(rows, "output", model.outputs());
  rows.push_back({"weights", byte_size(stats.weight_bytes)});
  rows.push_back({"arena", byte_size(stats.arena_bytes)});
  rows.push_back({"kernels", kernel_summary(description.at("kernels"))});
  rows.push_back({"operators", "all supported"});
  for (const Json& tensor : description.at("fallbacks")) {
    rows.push_back({"other layout", tensor.get<std::string>()});
  }
  print_table(rows, "<<");
}

void shaders(const Request& request) {
  const std::vector<internal::ShaderFiles> written =
      request.model.empty()
          ? internal::write_template_shaders(request.options, request.output)
          : internal::write_model_shaders(request.model, request.options, request.output);
  Json list = Json::array();
  for (const auto& [name, tier, glsl, spirv] : written) {
    list.push_back({{"name", name},
                    {"tier", name_of(tier)},
                    {"glsl", platform::to_string(glsl)},
                    {"spirv", platform::to_string(spirv)}});
  }
  if (request.json) return print_json(list);
  fmt::print("wrote {} shaders to {}\n", written.size(), request.output);
  if (!request.model.empty() && request.options.limits == Limits::device) {
    fmt::print("They are for {} and devices like it; --limits minimum writes them for any.\n",
               Device::select(request.options.device).name);
  }
}

}  // namespace pumice::cli
