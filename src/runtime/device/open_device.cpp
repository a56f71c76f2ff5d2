#include "runtime/device/open_device.hpp"

#include <map>

namespace pumice::runtime {

OpenDevice::OpenDevice(int index, Limits limits)
    : context(std::make_shared<gpu::Context>(index, limits)),
      pipelines(context),
      tensors(std::make_shared<Pool>(context, 16, 64 << 20)) {}

std::shared_ptr<OpenDevice> OpenDevice::get(int index, Limits limits) {
  gpu::refuse_after_fork();
  static std::mutex mutex;
  // Never destroyed, as that would happen during process exit.
  static auto* const devices = new std::map<std::pair<int, Limits>, std::shared_ptr<OpenDevice>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<OpenDevice>& device = (*devices)[{index, limits}];
  if (device && device->context->failed()) device.reset();
  if (!device) device = std::make_shared<OpenDevice>(index, limits);
  return device;
}

}  // namespace pumice::runtime
