#include "runtime/call/script_run.hpp"

#include <bit>

#include "platform/interrupt.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/plan/queries.hpp"
#include "runtime/plan/tensor_sizes.hpp"

namespace pumice::runtime {
namespace {

// Up to this size, writing an input again for each segment that reads it is quicker than the
// submission that would upload it once.
constexpr size_t rewritten_input_bytes = 256 << 10;

int64_t symbol_from(const Tensor& scalar) {
  if (!is_float(scalar.dtype())) return read_integer(scalar.data(), scalar.dtype(), 0);
  return std::bit_cast<int64_t>(read_float(scalar.data(), scalar.dtype(), 0));
}

}  // namespace

ScriptRun::ScriptRun(const passes::Script& script, const std::shared_ptr<OpenDevice>& device,
                     Arguments arguments, State& state, RunSegment run_segment)
    : script_(script),
      device_(device),
      state_(state),
      run_segment_(std::move(run_segment)),
      symbols_(std::move(arguments.symbols)),
      destinations_(std::move(arguments.destinations)),
      slots_(script.slots.size()) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const passes::Script::Slot& slot = script.slots[i];
    if (i < arguments.inputs.size()) {
      Tensor& input = arguments.inputs[i];
      const bool uploads = slot.is_reused && input.bytes() > rewritten_input_bytes;
      slots_[i] = uploads ? TensorAccess::upload(input, device) : std::move(input);
    } else if (!slot.state.empty()) {
      const auto buffer = std::make_shared<gpu::Buffer>(state.buffer(slot.state));
      slots_[i] = TensorAccess::resident(DType::uint8, {buffer->size()}, device, buffer);
    }
  }
}

void ScriptRun::take(const std::vector<HostStep>& steps) {
  const auto holds = [&](const HostStep& step) { return step.condition.evaluate(symbols_) != 0; };
  for (const HostStep& step : steps) {
    switch (step.kind) {
      case HostStep::Kind::assign:
        assign(step);
        break;
      case HostStep::Kind::require:
        check_requirements({&step.requirement, 1}, symbols_, Guards::strict);
        break;
      case HostStep::Kind::allocate:
        allocate(step.variable);
        break;
      case HostStep::Kind::branch:
        take(holds(step) ? step.body : step.otherwise);
        break;
      case HostStep::Kind::loop:
        while (holds(step)) {
          platform::stop_if_interrupted();
          take(step.body);
        }
        break;
      case HostStep::Kind::run:
        run(step.segment);
        break;
    }
  }
}

void ScriptRun::assign(const HostStep& step) {
  std::vector<Tensor> tensors;
  std::vector<int64_t> values;
  for (const auto& assignment : step.assignments) {
    tensors.push_back(slots_[assignment.value].value());
  }
  for (const auto& setting : step.settings) values.push_back(setting.value.evaluate(symbols_));
  for (size_t i = 0; i < tensors.size(); ++i) slots_[step.assignments[i].variable] = tensors[i];
  for (size_t i = 0; i < values.size(); ++i) symbols_[step.settings[i].symbol] = values[i];
  for (const auto& [symbol, slot] : step.readings) {
    symbols_[symbol] = symbol_from(slots_[slot].value());
  }
}

void ScriptRun::allocate(int slot) {
  const Port& port = script_.slots[slot].port;
  const int64_t elements = checked_elements(port.shape, symbols_, "the result of a loop");
  const int64_t bytes = bound_size(elements * int64_t(size_of(port.dtype)));
  slots_[slot] = TensorAccess::resident(port.dtype, evaluate(port.shape, symbols_), device_,
                                        device_->tensors->acquire(bytes, bytes));
}

std::vector<Tensor> ScriptRun::in_slots(const std::vector<int>& slots) const {
  std::vector<Tensor> tensors;
  tensors.reserve(slots.size());
  for (const int slot : slots) tensors.push_back(slots_[slot].value());
  return tensors;
}

void ScriptRun::run(int segment) {
  const auto& [inputs, outputs, stacks] = script_.wirings[segment];
  std::vector<bool> resident;
  for (const int slot : outputs) resident.push_back(!script_.slots[slot].is_read);
  const std::vector<Tensor> results =
      run_segment_(segment, {in_slots(inputs), symbols_, resident, nullptr, in_slots(stacks)});
  for (size_t i = 0; i < outputs.size(); ++i) slots_[outputs[i]] = results[i];
}

Invocation ScriptRun::last(std::vector<bool> resident) && {
  return {.inputs = in_slots(script_.wirings.back().inputs),
          .symbols = std::move(symbols_),
          .resident = std::move(resident),
          .state = &state_,
          .destinations = std::move(destinations_)};
}

}  // namespace pumice::runtime
