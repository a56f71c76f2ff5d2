#include "runtime/internal.hpp"

#include <algorithm>
#include <random>

#include "formats/model.hpp"
#include "formats/npy.hpp"
#include "ir/fail.hpp"
#include "ops/lower/lower.hpp"
#include "platform/file.hpp"
#include "platform/fork.hpp"
#include "platform/interrupt.hpp"
#include "runtime/api/model_access.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/model/buffers.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::internal {
namespace {

formats::Array array_of(const std::string& name, const Tensor& tensor) {
  const auto host = std::make_shared<const Tensor>(tensor.to_host());
  const Bytes bytes{{static_cast<const std::byte*>(host->data()), host->bytes()}, host};
  return {name, tensor.dtype(), tensor.shape(), bytes};
}

}  // namespace

std::string_view version() { return PUMICE_VERSION; }

void set_interrupt_check(bool (*wanted)()) { platform::set_interrupt_check(wanted); }

void guard_forks() { gpu::set_fork_guard(&platform::skip_exit_handlers_in_forks); }

bool supports(std::string_view op) { return ops::supports(op); }

std::vector<std::string> operator_names() { return ops::operator_names(); }

std::vector<std::string> unsupported_operators(const std::filesystem::path& model,
                                               std::string_view method) {
  return ops::unsupported(formats::read_model(model, method));
}

std::vector<NamedTensor> read_tensors(const std::filesystem::path& path) {
  std::vector<NamedTensor> tensors;
  for (const auto& [name, dtype, shape, bytes] : formats::read_arrays(path)) {
    tensors.push_back({name, Tensor::borrow(dtype, shape, bytes.span.data(), bytes.owner)});
  }
  return tensors;
}

void write_tensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  std::vector<formats::Array> arrays;
  for (const auto& [name, tensor] : tensors) arrays.push_back(array_of(name, tensor));
  formats::write_npz(path, arrays);
}

void write_tensor(const std::filesystem::path& path, const Tensor& tensor) {
  formats::write_npy(path, array_of("", tensor));
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  platform::write_file(path, std::as_bytes(std::span(contents)));
}

void open_device(const Options& options) {
  runtime::OpenDevice::get(Device::select(options.device).index, options.limits);
}

int compute_units(const Model& model) {
  return ModelAccess::method(model).open_device()->capabilities().target.compute_units;
}

Tensor resident_for(const Model& model, const Tensor& tensor) {
  return TensorAccess::upload(tensor, ModelAccess::method(model).open_device());
}

std::vector<Tensor> order_inputs(const Model& model, const std::vector<Tensor>& positional,
                                 const std::map<std::string, Tensor>& named) {
  return runtime::order_inputs(ModelAccess::method(model).signature(), positional, named);
}

const std::vector<int>& written_inputs(const Model& model) {
  return ModelAccess::method(model).signature().written_inputs;
}

Tensor writable_copy(const Tensor& tensor) {
  const Tensor copy = TensorAccess::allocate(tensor.dtype(), tensor.shape());
  TensorAccess::overwrite(copy, tensor);
  return copy;
}

std::vector<TensorInfo> state_infos(const Model& model) {
  return runtime::describe_buffers(ModelAccess::state(model));
}

std::vector<Tensor> read_state(const Model& model, const std::vector<std::string>& names) {
  const auto turn = ModelAccess::method(model).model().take_turn();
  return runtime::read_buffers(ModelAccess::state(model), names);
}

uint64_t use_count(const Model& model) { return ModelAccess::parts(model).uses; }

std::vector<std::string> state_names(const Model& model) {
  return ModelAccess::state(model).names();
}

void copy_state(const Model& from, const Model& to) {
  // Clones of the two may copy the other way at the same time, so the turns have a fixed order.
  const auto [first, second] = std::minmax(
      {&ModelAccess::method(from).model(), &ModelAccess::method(to).model()}, std::less());
  const auto drained = first->device->calls.drain();
  const auto firsts_turn = first->lock();
  const auto seconds_turn = second->lock();
  const platform::Uninterrupted whole(true);
  ModelAccess::state(to).copy_from(ModelAccess::state(from));
}

std::string to_string(const Extent& size) {
  if (size.symbol.empty()) return std::to_string(size.min);
  return fmt::format("{}={}..{}", size.symbol, size.min, size.max ? std::to_string(*size.max) : "");
}

std::vector<Tensor> typical_inputs(const Model& model, uint64_t seed) {
  const Graph& graph = ModelAccess::method(model).signature();
  const std::vector<int64_t> symbols = runtime::typical_symbols(graph);
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  std::vector<Tensor> inputs;
  for (const auto& [port, node] : graph.inputs) {
    Tensor& input = inputs.emplace_back(port.dtype, runtime::evaluate(port.shape, symbols));
    void* data = input.mutable_data();
    const int64_t integer = port.value ? port.value->evaluate(symbols) : 1;
    const DType part = part_type(port.dtype);
    for (int64_t i = 0; i < int64_t(input.bytes() / size_of(part)); ++i) {
      if (is_float(part)) {
        runtime::write_float(data, part, i, normal(random));
      } else {
        runtime::write_integer(data, port.dtype, i, integer);
      }
    }
  }
  return inputs;
}

std::vector<KernelProfile> profile(const Model& model, const std::vector<Tensor>& inputs,
                                   int runs) {
  return ModelAccess::method(model).profile(inputs, runs, ModelAccess::state(model));
}

const TuningReport& tuning_report(const Model& model) {
  return ModelAccess::method(model).tuning_report();
}

}  // namespace pumice::internal
