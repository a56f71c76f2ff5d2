#include "runtime/device/open_device.hpp"

#include <cstdlib>
#include <map>

#include "ir/fail.hpp"
#include "platform/fork.hpp"
#include "platform/interrupt.hpp"

namespace pumice::runtime {
namespace {

// Beyond any number in a GPU's name, by which the option `device` also picks.
constexpr int first_adopted_index = 1'000'000;

struct Registry {
  std::mutex mutex;
  std::map<std::pair<int, Limits>, std::shared_ptr<OpenDevice>> own;
  std::map<std::string, std::weak_ptr<OpenDevice>, std::less<>> adopted;
  int next_index = first_adopted_index;
};

/// Never destroyed, as that would happen during process exit.
Registry& registry() {
  gpu::refuse_after_fork();
  static auto* const devices = new Registry;
  return *devices;
}

void wait_for_devices() try {
  const std::scoped_lock lock(registry().mutex);
  for (const auto& [key, device] : registry().own) {
    if (!device || device->calls.empty()) continue;
    for (const gpu::Queue queue : {gpu::Queue::compute, gpu::Queue::download}) {
      gpu::Commands nothing(device->context, queue);
      nothing.submit();
      nothing.wait();
    }
  }
} catch (const Error&) {
  // A fork has no work of its own to wait for, and a failed device none that will end.
}

}  // namespace

OpenDevice::OpenDevice(int index, Limits limits)
    : OpenDevice(std::make_shared<gpu::Context>(index, limits)) {}

OpenDevice::OpenDevice(std::shared_ptr<gpu::Context> context)
    : context(std::move(context)),
      pipelines(this->context),
      tensors(std::make_shared<Pool>(this->context, 16, 64 << 20)) {}

std::shared_ptr<OpenDevice> OpenDevice::get(int index, Limits limits) {
  if (index >= first_adopted_index) {
    if (limits != Limits::device) fail<InputError>("an adopted device has only its own limits");
    if (auto device = adopted(std::to_string(index))) return device;
    fail<InputError>("there is no device {}", index);
  }
  const std::scoped_lock lock(registry().mutex);
  std::shared_ptr<OpenDevice>& device = registry().own[{index, limits}];
  if (device && device->context->failed()) device.reset();
  if (!device) device = std::make_shared<OpenDevice>(index, limits);
  return device;
}

std::shared_ptr<OpenDevice> OpenDevice::adopt(
    const std::function<std::shared_ptr<gpu::Context>(int index)>& make) {
  const std::scoped_lock lock(registry().mutex);
  const int index = registry().next_index++;
  auto device = std::make_shared<OpenDevice>(make(index));
  std::erase_if(registry().adopted, [](const auto& entry) { return entry.second.expired(); });
  registry().adopted[std::to_string(index)] = device;
  return device;
}

std::shared_ptr<OpenDevice> OpenDevice::adopted(std::string_view index) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().adopted.find(index);
  return found != registry().adopted.end() ? found->second.lock() : nullptr;
}

void OpenDevice::settle_if_adopted() {
  if (!capabilities().adopted || platform::forked_since_first_asked()) return;
  const platform::Uninterrupted whole(true);
  calls.settle_all();
}

void OpenDevice::wait_at_exit() {
  [[maybe_unused]] static const int registered = std::atexit(&wait_for_devices);
}

}  // namespace pumice::runtime
