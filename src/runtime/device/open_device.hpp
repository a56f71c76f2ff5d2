#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "runtime/device/call_queue.hpp"
#include "runtime/device/gate.hpp"
#include "runtime/memory/host_pool.hpp"
#include "runtime/memory/pool.hpp"
#include "runtime/pipelines/pipelines.hpp"

namespace pumice::runtime {

/// What the models and resident tensors on one Vulkan device share.
struct OpenDevice {
  OpenDevice(int index, Limits limits);
  explicit OpenDevice(std::shared_ptr<gpu::Context> context);

  /// Opening takes some 400 ms on an H100, so a device stays open until it fails.
  static std::shared_ptr<OpenDevice> get(int index, Limits limits);
  /// Gives a device of the application's an index, under which it is found while anything uses it.
  static std::shared_ptr<OpenDevice> adopt(
      const std::function<std::shared_ptr<gpu::Context>(int index)>& make);
  /// Null if no such device has this index, as text.
  static std::shared_ptr<OpenDevice> adopted(std::string_view index);
  /// Has the process wait for calls still in flight before the drivers tear themselves down.
  static void wait_at_exit();

  /// Calls in flight hold on to their device, which the application may be about to destroy.
  void settle_if_adopted();

  const gpu::Capabilities& capabilities() const { return context->capabilities(); }

  std::shared_ptr<gpu::Context> context;
  Pipelines pipelines;
  /// For tensors copied from the host.
  std::shared_ptr<Pool> tensors;
  std::shared_ptr<HostPool> results = std::make_shared<HostPool>();
  CallQueue calls;
  /// Made for the first call that latches, under `CallQueue::admit`.
  std::optional<Gate> gate;
};

}  // namespace pumice::runtime
