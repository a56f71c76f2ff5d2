#pragma once

#include <memory>

#include "runtime/memory/pool.hpp"
#include "runtime/pipelines/pipelines.hpp"

namespace pumice::runtime {

/// What the models and resident tensors on one Vulkan device share.
struct OpenDevice {
  OpenDevice(int index, Limits limits);

  /// Opening takes some 400 ms on an H100, so a device stays open until it fails.
  static std::shared_ptr<OpenDevice> get(int index, Limits limits);

  const gpu::Capabilities& capabilities() const { return context->capabilities(); }

  std::shared_ptr<gpu::Context> context;
  Pipelines pipelines;
  /// For tensors copied from the host.
  std::shared_ptr<Pool> tensors;
};

}  // namespace pumice::runtime
