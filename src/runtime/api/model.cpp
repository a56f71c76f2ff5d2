#include "pumice/model.hpp"

#include "platform/interrupt.hpp"
#include "runtime/api/loading.hpp"
#include "runtime/api/model_access.hpp"
#include "runtime/model/buffers.hpp"

namespace pumice {

Model::Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Model Model::load(const std::filesystem::path& path, const Options& options) {
  return runtime::load_model(formats::ModelFile(path), options);
}

Model Model::load(std::span<const std::byte> contents, const Options& options) {
  return runtime::load_model(formats::ModelFile(contents), options);
}

std::map<std::string, Model> Model::load_methods(const std::filesystem::path& path,
                                                 const Options& options) {
  return runtime::load_methods(formats::ModelFile(path), options);
}

std::map<std::string, Model> Model::load_methods(std::span<const std::byte> contents,
                                                 const Options& options) {
  return runtime::load_methods(formats::ModelFile(contents), options);
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->method->inputs(); }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->method->outputs(); }
const Device& Model::device() const { return impl_->method->device(); }

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const {
  ++impl_->uses;
  return impl_->method->run(inputs, *impl_->state);
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs,
                               const std::map<std::string, Tensor>& named) const {
  return run(internal::order_inputs(*this, inputs, named));
}

Call Model::submit(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) const {
  return CallAccess::submit(*this, inputs, outputs, {});
}

void Model::reset() const {
  ++impl_->uses;
  impl_->method->reset(*impl_->state);
}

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
  ++impl_->uses;
  // Before the lock, as this may settle calls.
  std::map<std::string, Tensor> on_host;
  for (const auto& [name, tensor] : state) on_host.emplace(name, tensor.to_host());
  const auto turn = impl_->method->model().take_turn();
  const platform::Uninterrupted whole(true);
  runtime::write_buffers(*impl_->state, on_host);
}

Model Model::clone() const {
  const auto turn = impl_->method->model().take_turn();
  return ModelAccess::make(impl_->method, std::make_shared<runtime::State>(impl_->state->copy()));
}

Stats Model::stats() const { return impl_->method->stats(); }
std::string Model::describe() const { return impl_->method->describe(); }

std::vector<KernelTime> Model::profile(const std::vector<Tensor>& inputs, int runs) const {
  std::vector<KernelTime> kernels;
  for (const internal::KernelProfile& kernel : internal::profile(*this, inputs, runs)) {
    KernelTime& time = kernels.emplace_back(KernelTime{.name = kernel.name,
                                                       .flops = kernel.flops,
                                                       .bytes = kernel.bytes,
                                                       .microseconds = kernel.microseconds});
    for (const internal::SourceNode& node : kernel.sources) time.operators.push_back(node.op);
    if (!kernel.sources.empty()) time.module = kernel.sources.front().module;
  }
  return kernels;
}

}  // namespace pumice
