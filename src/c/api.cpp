// The C API, on top of the C++ one.
#include <algorithm>
#include <cstring>

#include "c/handles.hpp"
#include "runtime/internal.hpp"

using namespace pumice;
using namespace pumice::c;

namespace {

pumice_info info_of(const char* role, const std::vector<TensorInfo>& ports,
                    const pumice_model::Shapes& shapes, size_t index) {
  if (index >= ports.size()) {
    fail<InputError>("there is no {} {}: the model has {}", role, index, ports.size());
  }
  return {ports[index].name.c_str(), pumice_dtype(ports[index].dtype), shapes[index].size(),
          shapes[index].data()};
}

std::vector<std::string> names_from(const char* const* names, size_t count) {
  std::vector<std::string> list;
  for (size_t i = 0; i < count; ++i) {
    if (given(names, "names")[i] == nullptr) fail<InputError>("name {} is NULL", i);
    list.emplace_back(names[i]);
  }
  return list;
}

/// Puts a new handle for each tensor that `make` returns in the `count` places, or NULL in all.
template <class Make>
pumice_status create_all(pumice_tensor** places, size_t count, const Make& make) noexcept {
  std::vector<std::unique_ptr<pumice_tensor>> handles;
  const pumice_status status = attempt([&] {
    for (Tensor& tensor : make()) {
      handles.push_back(std::make_unique<pumice_tensor>(pumice_tensor{std::move(tensor)}));
    }
  });
  for (size_t i = 0; places != nullptr && i < count; ++i) {
    places[i] = status == PUMICE_OK ? handles[i].release() : nullptr;
  }
  return status;
}

void require_room(size_t output_count, size_t needed, pumice_tensor** outputs) {
  if (output_count != needed) {
    fail<InputError>("got room for {} outputs, but the model has {}", output_count, needed);
  }
  if (output_count > 0) given(outputs, "outputs");
}

/// They stay, for their text.
const std::vector<Device>& all_devices() {
  static const std::vector<Device> devices = Device::list();
  return devices;
}

}  // namespace

const char* pumice_version() { return internal::version().data(); }

pumice_status pumice_device_count(size_t* count) {
  return attempt([&] {
    *given(count, "count") = 0;
    *count = all_devices().size();
  });
}

pumice_status pumice_device_describe(size_t index, pumice_device_info* info) {
  return attempt([&] {
    if (index >= all_devices().size()) fail<InputError>("there is no device {}", index);
    *given(info, "info") = info_for(all_devices()[index]);
  });
}

pumice_status pumice_options_create(pumice_options** options) {
  return create(options, "options", [] { return Options(); });
}

pumice_status pumice_options_set(pumice_options* options, const char* name, const char* value) {
  return attempt(
      [&] { given(options, "options")->value.set(given(name, "name"), given(value, "value")); });
}

pumice_status pumice_options_on_warning(pumice_options* options, pumice_warning_callback callback,
                                        void* user) {
  return attempt([&] {
    auto& function = given(options, "options")->value.on_warning = nullptr;
    if (callback == nullptr) return;
    function = [=](const std::string& message) { callback(message.c_str(), user); };
  });
}

pumice_status pumice_options_on_progress(pumice_options* options, pumice_progress_callback callback,
                                         void* user) {
  return attempt([&] {
    auto& function = given(options, "options")->value.on_progress = nullptr;
    if (callback == nullptr) return;
    function = [=](std::string_view stage, int64_t done, int64_t total) {
      return callback(std::string(stage).c_str(), done, total, user) != 0;
    };
  });
}

void pumice_options_free(pumice_options* options) { delete options; }

pumice_status pumice_tensor_create(pumice_dtype dtype, size_t rank, const int64_t* shape,
                                   const void* data, pumice_tensor** tensor) {
  return create(tensor, "tensor", [&] {
    Tensor made(dtype_from(dtype), shape_from(rank, shape));
    if (data != nullptr) std::memcpy(made.mutable_data(), data, made.bytes());
    return made;
  });
}

pumice_status pumice_tensor_borrow(pumice_dtype dtype, size_t rank, const int64_t* shape,
                                   const void* data, pumice_tensor** tensor) {
  return create(tensor, "tensor",
                [&] { return Tensor::borrow(dtype_from(dtype), shape_from(rank, shape), data); });
}

pumice_status pumice_tensor_wrap(pumice_dtype dtype, size_t rank, const int64_t* shape, void* data,
                                 pumice_tensor** tensor) {
  return create(tensor, "tensor",
                [&] { return Tensor::wrap(dtype_from(dtype), shape_from(rank, shape), data); });
}

pumice_status pumice_tensor_info(const pumice_tensor* tensor, pumice_info* info) {
  return attempt([&] {
    const Tensor& value = given(tensor, "tensor")->value;
    *given(info, "info") = {"", pumice_dtype(value.dtype()), value.shape().size(),
                            value.shape().data()};
  });
}

pumice_status pumice_tensor_data(const pumice_tensor* tensor, const void** data, size_t* bytes) {
  return attempt([&] {
    *given(data, "data") = nullptr;
    if (given(tensor, "tensor")->value.resident()) {
      throw InputError("the tensor is on a device: call pumice_tensor_to_host to read it");
    }
    *data = tensor->value.data();
    if (bytes != nullptr) *bytes = tensor->value.bytes();
  });
}

pumice_status pumice_tensor_to_device(const pumice_tensor* tensor, const pumice_model* model,
                                      pumice_tensor** copy) {
  return create(copy, "copy", [&] {
    return pumice::internal::resident_for(given(model, "model")->value,
                                          given(tensor, "tensor")->value);
  });
}

pumice_status pumice_tensor_to_host(const pumice_tensor* tensor, pumice_tensor** copy) {
  return create(copy, "copy", [&] { return given(tensor, "tensor")->value.to_host(); });
}

void pumice_tensor_free(pumice_tensor* tensor) { delete tensor; }

pumice_status pumice_model_load(const char* path, const pumice_options* options,
                                pumice_model** model) {
  return create(model, "model",
                [&] { return handle_for(Model::load(path_from(path), options_from(options))); });
}

pumice_status pumice_model_load_memory(const void* contents, size_t bytes,
                                       const pumice_options* options, pumice_model** model) {
  return create(model, "model", [&] {
    return handle_for(Model::load(contents_from(contents, bytes), options_from(options)));
  });
}

size_t pumice_model_input_count(const pumice_model* model) {
  return model != nullptr ? model->input_shapes.size() : 0;
}

size_t pumice_model_output_count(const pumice_model* model) {
  return model != nullptr ? model->output_shapes.size() : 0;
}

pumice_status pumice_model_input(const pumice_model* model, size_t index, pumice_info* info) {
  return attempt([&] {
    const auto& ports = given(model, "model")->value.inputs();
    *given(info, "info") = info_of("input", ports, model->input_shapes, index);
  });
}

pumice_status pumice_model_output(const pumice_model* model, size_t index, pumice_info* info) {
  return attempt([&] {
    const auto& ports = given(model, "model")->value.outputs();
    *given(info, "info") = info_of("output", ports, model->output_shapes, index);
  });
}

pumice_status pumice_model_run(const pumice_model* model, pumice_tensor* const* inputs,
                               size_t input_count, pumice_tensor** outputs, size_t output_count) {
  return create_all(outputs, output_count, [&] {
    // Before the call, which may change the model's state.
    require_room(output_count, given(model, "model")->output_shapes.size(), outputs);
    return model->value.run(tensors_from("input", inputs, input_count));
  });
}

pumice_status pumice_model_submit(const pumice_model* model, pumice_tensor* const* inputs,
                                  size_t input_count, pumice_tensor* const* outputs,
                                  size_t output_count, pumice_call** call) {
  return create(call, "call", [&] {
    return given(model, "model")
        ->value.submit(tensors_from("input", inputs, input_count),
                       tensors_from("output", outputs, output_count));
  });
}

pumice_status pumice_model_reset(const pumice_model* model) {
  return attempt([&] { given(model, "model")->value.reset(); });
}

size_t pumice_model_state_count(const pumice_model* model) {
  return model != nullptr ? model->buffers.size() : 0;
}

pumice_status pumice_model_state_info(const pumice_model* model, size_t index, pumice_info* info) {
  return attempt([&] {
    const auto& buffers = given(model, "model")->buffers;
    *given(info, "info") = info_of("buffer", buffers, model->buffer_shapes, index);
  });
}

pumice_status pumice_model_get_state(const pumice_model* model, const char* const* names,
                                     pumice_tensor** tensors, size_t count) {
  return create_all(tensors, count, [&] {
    if (count > 0) given(tensors, "tensors");
    return internal::read_state(given(model, "model")->value, names_from(names, count));
  });
}

pumice_status pumice_model_set_state(const pumice_model* model, const char* const* names,
                                     pumice_tensor* const* tensors, size_t count) {
  return attempt([&] {
    std::map<std::string, Tensor> state;
    for (const std::string& name : names_from(names, count)) {
      const pumice_tensor* tensor = given(tensors, "tensors")[state.size()];
      if (tensor == nullptr) fail<InputError>("the tensor for '{}' is NULL", name);
      if (!state.emplace(name, tensor->value).second) {
        fail<InputError>("buffer '{}' is given twice", name);
      }
    }
    given(model, "model")->value.set_state(state);
  });
}

pumice_status pumice_model_clone(const pumice_model* model, pumice_model** clone) {
  return create(clone, "clone", [&] { return handle_for(given(model, "model")->value.clone()); });
}

pumice_status pumice_model_describe(const pumice_model* model, const char** json) {
  thread_local std::string text;
  return attempt([&] {
    *given(json, "json") = nullptr;
    text = given(model, "model")->value.describe();
    *json = text.c_str();
  });
}

pumice_status pumice_model_profile(const pumice_model* model, pumice_tensor* const* inputs,
                                   size_t input_count, int runs, const char** json) {
  thread_local std::string text;
  return attempt([&] {
    *given(json, "json") = nullptr;
    const Model& value = given(model, "model")->value;
    text = internal::to_json(value.profile(tensors_from("input", inputs, input_count), runs));
    *json = text.c_str();
  });
}

void pumice_model_free(pumice_model* model) { delete model; }

pumice_status pumice_call_result(const pumice_call* call, pumice_tensor** outputs,
                                 size_t output_count) {
  return create_all(outputs, output_count, [&] {
    std::vector<Tensor> results = given(call, "call")->value.result();
    if (output_count > 0) require_room(output_count, results.size(), outputs);
    return results;
  });
}

pumice_status pumice_call_done(const pumice_call* call, int* done) {
  return attempt([&] { *given(done, "done") = given(call, "call")->value.done() ? 1 : 0; });
}

void pumice_call_free(pumice_call* call) { delete call; }

pumice_status pumice_methods_load(const char* path, const pumice_options* options,
                                  pumice_methods** methods) {
  return create(methods, "methods",
                [&] { return Model::load_methods(path_from(path), options_from(options)); });
}

pumice_status pumice_methods_load_memory(const void* contents, size_t bytes,
                                         const pumice_options* options, pumice_methods** methods) {
  return create(methods, "methods", [&] {
    return Model::load_methods(contents_from(contents, bytes), options_from(options));
  });
}

size_t pumice_methods_count(const pumice_methods* methods) {
  return methods != nullptr ? methods->value.size() : 0;
}

pumice_status pumice_methods_name(const pumice_methods* methods, size_t index, const char** name) {
  return attempt([&] {
    *given(name, "name") = nullptr;
    const auto& all = given(methods, "methods")->value;
    if (index >= all.size()) {
      fail<InputError>("there is no method {}: the file has {}", index, all.size());
    }
    *name = std::next(all.begin(), static_cast<ptrdiff_t>(index))->first.c_str();
  });
}

pumice_status pumice_methods_get(const pumice_methods* methods, const char* name,
                                 pumice_model** model) {
  return create(model, "model", [&] {
    const auto found = given(methods, "methods")->value.find(given(name, "name"));
    if (found == methods->value.end()) fail<InputError>("the file has no method '{}'", name);
    return handle_for(found->second);
  });
}

void pumice_methods_free(pumice_methods* methods) { delete methods; }
