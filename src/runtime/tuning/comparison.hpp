#pragma once

#include "runtime/plan/launcher.hpp"

namespace pumice::runtime {

/// Compares two copies of a tensor on the device, whatever its layout, leaving out its padding.
class Comparison {
 public:
  Comparison(OpenDevice& device, const Options& options, const Target& target,
             const TensorPlan& tensor, std::span<const int64_t> symbols);

  /// The largest difference, over the largest finite magnitude in `expected`. It is NaN or infinite
  /// unless both have their NaNs and infinities in the same places.
  double error(const gpu::Descriptor& expected, const gpu::Descriptor& actual) const;

 private:
  OpenDevice& device_;
  Launcher launcher_;
  /// By tensor, but for the two that are compared.
  std::vector<gpu::Buffer> buffers_;
};

}  // namespace pumice::runtime
