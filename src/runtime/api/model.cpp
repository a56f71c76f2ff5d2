#include "pumice/model.hpp"

#include "formats/model.hpp"
#include "ir/fail.hpp"
#include "ops/lower/lower.hpp"
#include "platform/interrupt.hpp"
#include "runtime/call/arguments.hpp"
#include "runtime/call/method.hpp"
#include "runtime/device/targets.hpp"
#include "runtime/pipelines/fallback.hpp"
#include "runtime/warnings.hpp"

namespace pumice {
namespace {

Graph lower_file(const std::filesystem::path& path, const Options& options) {
  const aten::Graph read = formats::read_model(path, options.method);
  platform::stop_if_interrupted();
  Graph lowered = ops::lower(read);
  ops::set_seed(lowered, options.seed);
  platform::stop_if_interrupted();
  for (const std::string& guard : lowered.unchecked_guards) {
    const std::string message = guard + ", which Pumice cannot check";
    if (options.guards == Guards::strict)
      fail<UnsupportedError>("{}, and guards are strict", message);
    lowered.warnings.push_back(message);
  }
  return lowered;
}

}  // namespace

Model::Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Model Model::load(const std::filesystem::path& path, const Options& options) {
  // The file comes first, so that its faults are told even where there is no device.
  const Graph graph = lower_file(path, options);
  const auto device =
      runtime::OpenDevice::get(Device::select(options.device).index, options.limits);
  auto impl = runtime::with_fallback(
      runtime::planning_target(device->capabilities().target, options),
      [&](const Target& target) { return std::make_shared<Impl>(device, graph, options, target); });
  for (const std::string& warning : impl->signature().warnings) runtime::warn(warning);
  return Model(std::move(impl));
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs(); }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs(); }
const Device& Model::device() const { return impl_->device(); }

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const {
  return impl_->run(inputs);
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs,
                               const std::map<std::string, Tensor>& named) const {
  return impl_->run(runtime::order_inputs(impl_->signature(), inputs, named));
}

void Model::reset() const { impl_->reset(); }

Stats Model::stats() const { return impl_->stats(); }
std::string Model::describe() const { return impl_->describe(); }

}  // namespace pumice
