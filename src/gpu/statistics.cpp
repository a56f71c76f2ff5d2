// What a driver tells of a compiled shader, by VK_KHR_pipeline_executable_properties.
#include <algorithm>

#include "gpu/vulkan.hpp"

namespace pumice::gpu {
namespace {

using Counts = std::map<std::string, int64_t>;

/// The sum of those that the driver has. Each driver has names of its own.
std::optional<int64_t> sum_of(const Counts& counts, std::initializer_list<const char*> names) {
  std::optional<int64_t> sum;
  for (const char* name : names) {
    if (const auto found = counts.find(name); found != counts.end()) {
      sum = sum.value_or(0) + found->second;
    }
  }
  return sum;
}

}  // namespace

PipelineStatistics read_statistics(const vk::raii::Device& device, vk::Pipeline pipeline) {
  using Format = vk::PipelineExecutableStatisticFormatKHR;
  Counts counts;
  // There may be one for each subgroup size, of which the worst counts.
  const size_t variants = device.getPipelineExecutablePropertiesKHR({.pipeline = pipeline}).size();
  for (uint32_t variant = 0; variant < variants; ++variant) {
    for (const auto& statistic : device.getPipelineExecutableStatisticsKHR(
             {.pipeline = pipeline, .executableIndex = variant})) {
      if (statistic.format != Format::eInt64 && statistic.format != Format::eUint64) continue;
      int64_t& count = counts[statistic.name.data()];
      count = std::max(count, statistic.value.i64);
    }
  }
  // NVIDIA's driver gives the bytes in the low word alone.
  if (const auto local = counts.find("Local Memory Size"); local != counts.end()) {
    counts["Spills"] = (local->second & UINT32_MAX) / 4;
  }
  return {.registers = sum_of(counts, {"VGPRs", "numUsedVgprs", "Max live registers",
                                       "Registers used", "GPRs", "Register Count"}),
          .spills = sum_of(
              counts, {"Spilled VGPRs", "Spilled SGPRs", "Spill Count", "STP Count", "Spills"}),
          .all = counts};
}

}  // namespace pumice::gpu
