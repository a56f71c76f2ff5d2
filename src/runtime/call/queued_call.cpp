#include "runtime/call/queued_call.hpp"

#include <algorithm>

#include "platform/interrupt.hpp"
#include "runtime/device/tensor.hpp"

namespace pumice::runtime {
namespace {

// One call uploads, one runs and one downloads while the host prepares a fourth. Each has buffers
// of its own for its inputs and outputs.
constexpr ptrdiff_t most_calls_of_a_method = 4;
constexpr size_t most_calls_on_a_device = 16;

void make_room(CallQueue& queue, const Method* method) {
  const auto flights = queue.flights();
  const auto is_own = [&](const auto& flight) { return flight->traits.method == method; };
  if (std::ranges::count_if(flights, is_own) >= most_calls_of_a_method) {
    queue.settle_through((*std::ranges::find_if(flights, is_own))->number);
  } else if (flights.size() >= most_calls_on_a_device) {
    queue.settle_through(flights.front()->number);
  }
}

void wait_on_host(const OpenDevice& device, const std::vector<gpu::Signal>& semaphores) {
  if (semaphores.empty()) return;
  gpu::Commands nothing(device.context);
  nothing.submit(semaphores);
  nothing.wait();
}

}  // namespace

std::shared_ptr<QueuedCall> QueuedCall::submit(std::shared_ptr<Method> method,
                                               std::shared_ptr<State> state,
                                               const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& outputs, Launch launch) {
  const auto call = std::make_shared<QueuedCall>();
  call->device_ = method->open_device();
  call->method_ = std::move(method);
  call->state_ = std::move(state);
  call->destinations = outputs;

  const bool has_semaphores = !launch.waits.empty() || !launch.signals.empty();
  CallQueue& queue = call->device_->calls;
  const auto admitted = queue.admit();
  OpenDevice::wait_at_exit();
  make_room(queue, call->method_.get());
  try {
    call->start(call, inputs, launch);
    if (call->run_) return call;
  } catch (const CancelledError&) {
    throw;
  } catch (const std::exception&) {
    call->error_ = std::current_exception();
  }
  std::erase_if(call->destinations, [&](const Tensor& tensor) {
    return tensor.resident() && !TensorAccess::is_on(tensor, *call->device_);
  });
  call->traits = {.method = call->method_.get(),
                  .is_risky = call->error_ != nullptr,
                  .is_final = has_semaphores};
  const platform::Uninterrupted whole(true);
  const auto held = queue.hold();
  call->relay(launch);
  queue.push(call);
  return call;
}

void QueuedCall::start(const std::shared_ptr<QueuedCall>& self, const std::vector<Tensor>& inputs,
                       Launch& launch) {
  CallQueue& queue = device_->calls;
  if (method_->needs_host(inputs)) {
    queue.settle_all();
    wait_on_host(*device_, std::exchange(launch.waits, {}));
  }
  const Arguments arguments = method_->arguments_for(inputs, destinations);
  if (!method_->signature().written_inputs.empty()) {
    const auto turn = method_->model().lock();
    outputs_ = method_->run(arguments, inputs, *state_);
    return;
  }
  for (const Tensor& input : arguments.inputs) {
    if (const Writers* writers = TensorAccess::writers(input)) {
      sources_.emplace_back(input, writers->last);
    }
  }
  // Only a call whose steps do nothing on the device can find an earlier one to wait for.
  for (uint64_t earlier = 0;; queue.settle_through(earlier)) {
    const auto held = queue.hold();
    const auto turn = method_->model().lock();
    invocation_ = method_->take_steps(arguments, *state_);
    earlier = choose_launch(launch);
    if (earlier != 0) continue;
    run_ = method_->last_segment().start(invocation_, launch);
    method_->count_last_segment();
    return queue.push(self);
  }
}

uint64_t QueuedCall::choose_launch(Launch& launch) {
  const Segment& segment = method_->last_segment();
  const gpu::Buffer& flags = segment.plan().launcher().reports().buffer();
  const auto any_port = [&](const auto& test) {
    return std::ranges::any_of(invocation_.inputs, test) || std::ranges::any_of(destinations, test);
  };
  // A call from host to host without state neither reads what others write nor the reverse.
  const bool is_linked =
      !segment.graph().states.empty() || any_port(std::mem_fn(&Tensor::resident));
  traits = {.method = method_.get(),
            .is_risky = is_linked && bool(flags),
            .is_final = !launch.waits.empty() || !launch.signals.empty() ||
                        any_port(TensorAccess::is_foreign)};
  const bool may_use_gate = !traits.is_final && Gate::is_available();
  traits.latches = traits.is_risky && may_use_gate &&
                   flags.size() <= device_->capabilities().target.binding_bytes;

  uint64_t earlier = 0;
  bool follows_latch = false;
  for (const auto& flight : device_->calls.flights()) {
    const Traits& other = flight->traits;
    follows_latch |= other.latches;
    if (!other.is_risky || !(is_linked || traits.is_final)) continue;
    if (traits.is_final && other.is_final) continue;
    if (other.latches && may_use_gate && segment.plan().can_be_gated()) {
      traits.is_gated = true;
    } else {
      earlier = flight->number;
    }
  }
  if (earlier != 0) return earlier;

  if (traits.latches && !device_->gate) {
    device_->gate.emplace(device_->context, device_->pipelines, method_->options());
  }
  if (traits.latches && !follows_latch) device_->gate->open();
  launch.follows_others = true;
  launch.overlaps_copies = !device_->capabilities().adopted;
  launch.latches = traits.latches;
  launch.is_gated = traits.is_gated;
  launch.is_final = traits.is_final;
  return 0;
}

void QueuedCall::relay(const Launch& launch) {
  if (launch.waits.empty() && launch.signals.empty()) return;
  try {
    relay_.emplace(device_->context).submit(launch.waits, launch.signals);
  } catch (const DeviceError&) {
    error_ = std::current_exception();
  }
}

bool QueuedCall::is_running() const {
  return run_ ? run_->recording->is_running() : relay_ && relay_->is_running();
}

bool QueuedCall::wait() {
  try {
    if (relay_) relay_->wait();
    if (run_) run_->recording->wait();
    return traits.latches && run_->recording->reports.any_raised();
  } catch (const DeviceError&) {
    // The calls behind it may or may not have run, so none of them can be trusted.
    if (traits.latches) device_->context->give_up();
    error_ = std::current_exception();
    return false;
  }
}

void QueuedCall::conclude(bool was_skipped) {
  for (const auto& [input, writer] : sources_)
    TensorAccess::writers(input)->require_success(writer);
  if (traits.is_gated && device_->context->failed()) {
    throw DeviceError("the device failed earlier: load the model again");
  }
  Segment& segment = method_->last_segment();
  const auto overflows = was_skipped ? std::vector<Overflow>() : segment.read_reports(*run_);
  if (was_skipped || !overflows.empty() || (traits.is_final && run_->state != nullptr)) {
    const auto turn = method_->model().lock();
    if (overflows.empty()) {
      state_->require_whole();
    } else if (traits.is_final) {
      segment.give_up(*run_, overflows);
    }
    if (!traits.is_final) segment.repeat(*run_, invocation_, overflows);
  }
  const std::scoped_lock lock(mutex_);
  if (is_abandoned_) return;
  run_->frame->ports.close(run_->outputs);
  outputs_ = std::move(run_->outputs);
}

void QueuedCall::finish(bool was_skipped) noexcept {
  try {
    if (run_ && !error_) conclude(was_skipped);
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  for (const Tensor& tensor : destinations) {
    Writers* writers = TensorAccess::writers(tensor);
    if (writers != nullptr && error_) writers->last_failed = number;
  }
  run_.reset();
  relay_.reset();
  sources_.clear();
  invocation_ = {};
  state_.reset();
  method_.reset();
}

std::vector<Tensor> QueuedCall::result() {
  device_->calls.settle_through(number);
  if (!error_) return outputs_;
  // The caller knows now, and may have a use for what the tensors still hold.
  for (const Tensor& tensor : destinations) {
    uint64_t own = number;
    if (Writers* writers = TensorAccess::writers(tensor))
      writers->last.compare_exchange_strong(own, 0);
  }
  std::rethrow_exception(error_);
}

bool QueuedCall::done() { return device_->calls.try_settle_through(number); }

void QueuedCall::abandon() {
  const std::scoped_lock lock(mutex_);
  is_abandoned_ = true;
}

}  // namespace pumice::runtime
