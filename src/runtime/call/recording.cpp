#include "runtime/call/recording.hpp"

#include "platform/interrupt.hpp"

namespace pumice::runtime {

void Recording::submit(std::vector<gpu::Signal> waits, std::vector<gpu::Signal> signals) {
  if (upload) waits.push_back(upload->semaphore.signal());
  if (download) signals.push_back(download->semaphore.signal());
  try {
    if (upload) upload->commands.submit({}, {&waits.back(), 1});
    work.submit(waits, signals);
    if (download) download->commands.submit({&signals.back(), 1}, {});
  } catch (const DeviceError&) {
    const platform::Uninterrupted whole(true);
    wait();
    throw;
  }
}

bool Recording::is_running() const {
  return work.is_running() || (download && download->commands.is_running());
}

void Recording::wait() {
  // One part that fails does not end the others.
  std::exception_ptr failure;
  for (gpu::Commands* part :
       {upload ? &upload->commands : nullptr, &work, download ? &download->commands : nullptr}) {
    try {
      if (part != nullptr) part->wait();
    } catch (const DeviceError&) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pumice::runtime
