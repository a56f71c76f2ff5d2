#include "runtime/call/recorded_call.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "runtime/device/tensor.hpp"

namespace pumice::runtime {

RecordedCall::RecordedCall(std::shared_ptr<Method> method, std::shared_ptr<State> state,
                           void* command_buffer, const std::vector<Tensor>& inputs,
                           const std::vector<Tensor>& outputs)
    : method_(std::move(method)), state_(std::move(state)) {
  if (method_->needs_host(inputs)) {
    fail<UnsupportedError>(
        "the call needs the host, to branch, loop, read a size or a resident number, convert a "
        "resident input or write to one, so it can be submitted but not recorded");
  }
  if (outputs.size() != method_->outputs().size() ||
      !std::ranges::all_of(outputs, std::mem_fn(&Tensor::resident))) {
    fail<InputError>("a recorded call needs a resident tensor for each of its {} outputs",
                     method_->outputs().size());
  }
  CallQueue& queue = method_->open_device()->calls;
  const auto admitted = queue.admit();
  // These might run again, and would then come after the application's commands.
  for (const auto& flight : queue.flights()) {
    if (flight->traits.is_risky && !flight->traits.is_final) queue.settle_through(flight->number);
  }
  Arguments arguments = method_->arguments_for(inputs, outputs);
  const auto turn = method_->model().lock();
  invocation_ = method_->take_steps(std::move(arguments), *state_);
  run_ = method_->last_segment().record_into(invocation_, command_buffer);
  method_->count_last_segment();
  for (const Tensor& output : outputs) {
    if (Writers* writers = TensorAccess::writers(output)) writers->last = 0;
  }
}

void RecordedCall::check() {
  const auto turn = method_->model().lock();
  Segment& segment = method_->last_segment();
  Reports& reports = run_.recording->reports;
  if (!reports.any_raised()) return;
  try {
    segment.give_up(run_, segment.read_reports(run_));
  } catch (const Error&) {
    reports.lower();
    throw;
  }
}

}  // namespace pumice::runtime
