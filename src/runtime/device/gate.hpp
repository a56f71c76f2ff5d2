#pragma once

#include "gpu/commands.hpp"
#include "runtime/pipelines/pipelines.hpp"

namespace pumice::runtime {

/// Keeps the calls behind a failed one from changing anything, long before the host knows of the
/// failure. It is one word on the device. A call that *latches* ends by closing the gate if one of
/// its kernels has raised a flag. A *gated* call dispatches the kernels that write its state and
/// its outputs indirectly, and starts by emptying their grids if the gate is closed.
class Gate {
 public:
  /// Its two kernels are compiled when first needed, which a build without a compiler cannot do.
  static bool is_available();
  Gate(const std::shared_ptr<gpu::Context>& context, Pipelines& pipelines, const Options& options);

  /// From the host, while no call that latches is in flight.
  void open() const;
  void record_check(gpu::Commands& commands, const gpu::Buffer& grids) const;
  void record_latch(gpu::Commands& commands, const gpu::Buffer& flags) const;

 private:
  void record(gpu::Commands& commands, const gpu::Pipeline& pipeline,
              const gpu::Buffer& quads) const;

  gpu::Buffer word_;
  std::shared_ptr<const gpu::Pipeline> check_;
  std::shared_ptr<const gpu::Pipeline> latch_;
};

}  // namespace pumice::runtime
