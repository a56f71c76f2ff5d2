#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpu/resources.hpp"
#include "ir/graph/program.hpp"

namespace pumice::runtime {

/// A shader above the baseline could not be built, so a lower tier is worth trying.
class TierError : public DeviceError {
 public:
  TierError(const std::string& message, Tier tier) : DeviceError(message), tier(tier) {}
  Tier tier;
};

/// The pipelines of one device, shared by source for as long as some model uses them. Thread-safe.
class Pipelines {
 public:
  explicit Pipelines(std::shared_ptr<gpu::Context> context) : context_(std::move(context)) {}

  /// One per kernel. Those that are missing are built in parallel, from the options' shipped
  /// shaders or through the disk cache.
  std::vector<std::shared_ptr<const gpu::Pipeline>> get(std::span<const Kernel> kernels,
                                                        const Options& options);

 private:
  std::shared_ptr<gpu::Context> context_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const gpu::Pipeline>> live_;
};

}  // namespace pumice::runtime
