#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/target.hpp"
#include "pumice/device.hpp"

// Vulkan behind plain types. Every failure in this folder is a DeviceError.
namespace pumice::gpu {

/// The devices with Vulkan 1.1, a compute queue and memory. Throws if there is none.
std::vector<Device> list_devices();

/// Takes this vkGetInstanceProcAddr instead of the system's. It must come before any other use.
void use_entry_point(void* get_instance_proc_addr);

/// A driver's threads and handles do not survive a fork, and using them would hang or crash.
void refuse_after_fork();
/// For a program that owns its process. `guard` is called whenever a driver that breaks when a fork
/// exits may have registered exit handlers.
void set_fork_guard(void (*guard)());

struct Capabilities {
  Device device;
  Target target;
  /// The host and the device share memory, so copies between them gain nothing.
  bool unified = false;
  /// The device and its queue are the application's.
  bool adopted = false;
  /// The largest buffer.
  int64_t allocation_bytes = 0;
  /// Changes with the device, the driver and the features in use.
  std::string identity;
};

/// A logical device with its queues and an allocator. Any thread may use it.
class Context {
 public:
  struct Impl;

  Context(int index, Limits limits);
  explicit Context(std::unique_ptr<Impl> impl);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Capabilities& capabilities() const;
  /// The device memory that could still be allocated.
  int64_t available_bytes() const;
  /// The device was lost or stopped answering. Nothing more can be submitted to it.
  bool failed() const;
  /// Makes it count as failed.
  void give_up();

  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

/// Owns the Vulkan side of an object, and keeps its context alive. The Vulkan objects are left
/// alone when destroying them is unsafe: during process exit, in a fork, or while stuck work may
/// use them.
template <class Impl>
using Handle = std::shared_ptr<Impl>;

}  // namespace pumice::gpu
