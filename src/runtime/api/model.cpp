#include "pumice/model.hpp"

#include "ir/fail.hpp"
#include "platform/interrupt.hpp"
#include "runtime/api/lowering.hpp"
#include "runtime/api/model_access.hpp"
#include "runtime/call/arguments.hpp"
#include "runtime/device/targets.hpp"
#include "runtime/model/buffers.hpp"
#include "runtime/pipelines/fallback.hpp"
#include "runtime/warnings.hpp"

namespace pumice {
namespace {

// The file has been read by now, so that its faults are told even where there is no device.
std::map<std::string, Model> load_lowered(const runtime::LoweredMethods& graphs,
                                          const Options& options) {
  const auto device =
      runtime::OpenDevice::get(Device::select(options.device).index, options.limits);
  const auto load = [&](const Target& target) {
    const auto shared = std::make_shared<runtime::LoadedModel>(device);
    std::map<std::string, Model> models;
    for (const auto& [name, graph] : graphs) {
      auto method = std::make_shared<runtime::Method>(shared, graph, options, target);
      models.emplace(name, ModelAccess::make(std::move(method), {shared, &shared->state}));
    }
    return models;
  };
  auto models = runtime::with_fallback(
      runtime::planning_target(device->capabilities().target, options), load);
  for (const auto& [name, graph] : graphs) {
    for (const std::string& warning : graph.warnings) runtime::warn(warning);
  }
  return models;
}

}  // namespace

Model::Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Model Model::load(const std::filesystem::path& path, const Options& options) {
  runtime::LoweredMethods only;
  only[""] = runtime::lower_file(path, options);
  return load_lowered(only, options).at("");
}

std::map<std::string, Model> Model::load_methods(const std::filesystem::path& path,
                                                 const Options& options) {
  if (!options.method.empty()) {
    fail<InputError>("option 'method' picks one method, but load_methods loads them all");
  }
  return load_lowered(runtime::lower_methods(path, options), options);
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->method->inputs(); }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->method->outputs(); }
const Device& Model::device() const { return impl_->method->device(); }

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const {
  return impl_->method->run(inputs, *impl_->state);
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs,
                               const std::map<std::string, Tensor>& named) const {
  return run(runtime::order_inputs(impl_->method->signature(), inputs, named));
}

void Model::reset() const { impl_->method->reset(*impl_->state); }

std::map<std::string, Tensor> Model::state() const {
  std::vector<std::string> names;
  for (const TensorInfo& buffer : internal::state_infos(*this)) names.push_back(buffer.name);
  std::map<std::string, Tensor> state;
  for (Tensor& tensor : internal::read_state(*this, names)) {
    state.emplace(names[state.size()], std::move(tensor));
  }
  return state;
}

void Model::set_state(const std::map<std::string, Tensor>& state) const {
  const auto turn = impl_->method->model().take_turn();
  const platform::Uninterrupted whole(true);
  runtime::write_buffers(*impl_->state, state);
}

Model Model::clone() const {
  const auto turn = impl_->method->model().take_turn();
  return ModelAccess::make(impl_->method, std::make_shared<runtime::State>(impl_->state->copy()));
}

Stats Model::stats() const { return impl_->method->stats(); }
std::string Model::describe() const { return impl_->method->describe(); }

}  // namespace pumice
