// Pumice as the "VulkanBackend" of ExecuTorch's runtime. Each delegate of a program is one model.

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/platform/runtime.h>
#include <fmt/ranges.h>

#include "formats/binary.hpp"
#include "ir/fail.hpp"
#include "ops/lower/lower.hpp"
#include "runtime/api/loading.hpp"
#include "runtime/internal.hpp"
#include "values.hpp"

namespace pumice::delegate {
namespace {

namespace et = executorch::runtime;

/// Has a code of its own.
class MissingData : public Error {
 public:
  using Error::Error;
};

Bytes take(et::FreeableBuffer&& buffer) {
  const auto owner = std::make_shared<et::FreeableBuffer>(std::move(buffer));
  return {{static_cast<const std::byte*>(owner->data()), owner->size()}, owner};
}

/// Only a call shows which tensors are dynamic, and which outputs are buffers. So the model is
/// loaded by the first, and until then its graph and its weights stay in host memory.
class LoadedDelegate {
 public:
  LoadedDelegate(Bytes blob, const et::NamedDataMap* data) : blob_(std::move(blob)) {
    const auto fetch = [&](std::string_view key) {
      if (const auto known = weights_.find(key); known != weights_.end()) return known->second;
      auto buffer = data != nullptr ? data->get_data(key) : et::Error::NotFound;
      if (!buffer.ok()) {
        fail<MissingData>("cannot read the weight '{}'; is its .ptd file given?",
                          formats::printable(key));
      }
      return weights_[std::string(key)] = take(std::move(*buffer));
    };
    const auto missing = ops::unsupported(formats::pte::preview_delegate(blob_, fetch));
    if (!missing.empty()) {
      fail<UnsupportedError>("unsupported operators: {}", fmt::join(missing, ", "));
    }
  }

  void execute(et::Span<EValue*> arguments) {
    if (!model_) load(arguments);
    if (arguments.size() != argument_count_) fail<InputError>("the number of arguments changed");
    std::vector<Tensor> inputs;
    for (const size_t place : inputs_) inputs.push_back(to_tensor(*arguments[place]));
    // Such an input is a buffer that the program keeps.
    const std::vector<int>& written = internal::written_inputs(*model_);
    for (const int i : written) inputs[i] = internal::writable_copy(inputs[i]);
    const std::vector<Tensor> outputs = model_->run(inputs);
    for (const int i : written) assign(*arguments[inputs_[i]], inputs[i]);
    for (size_t i = 0; i < outputs.size(); ++i) assign(*arguments[outputs_.at(i)], outputs[i]);
  }

 private:
  void load(et::Span<EValue*> arguments) {
    std::vector<formats::pte::DelegateArgument> described;
    for (const EValue* value : arguments) described.push_back(describe(*value));
    const auto fetch = [&](std::string_view key) { return weights_.at(std::string(key)); };
    const formats::pte::Delegate delegate = formats::pte::read_delegate(blob_, fetch, described);
    Options options;
    options.on_warning = [](const std::string& text) { ET_LOG(Info, "Pumice: %s", text.c_str()); };
    inputs_ = delegate.inputs;
    outputs_ = delegate.outputs;
    argument_count_ = arguments.size();
    model_ = runtime::load_graph(delegate.graph, options);
    blob_ = {};
    weights_.clear();
  }

  Bytes blob_;
  std::map<std::string, Bytes, std::less<>> weights_;
  std::optional<Model> model_;
  /// Places among the arguments.
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
  size_t argument_count_ = 0;
};

et::Error report(et::Error code, const char* message) {
  ET_LOG(Error, "Pumice: %s", message);
  return code;
}

template <class Work>
et::Error with_error_codes(const Work& work) noexcept {
  try {
    work();
    return et::Error::Ok;
  } catch (const MissingData& error) {
    return report(et::Error::InvalidExternalData, error.what());
  } catch (const FormatError& error) {
    return report(et::Error::InvalidProgram, error.what());
  } catch (const UnsupportedError& error) {
    return report(et::Error::NotSupported, error.what());
  } catch (const InputError& error) {
    return report(et::Error::InvalidArgument, error.what());
  } catch (const DeviceError& error) {
    return report(et::Error::OutOfResources, error.what());
  } catch (const std::bad_alloc&) {
    return report(et::Error::MemoryAllocationFailed, "out of host memory");
  } catch (const std::exception& error) {
    return report(et::Error::Internal, error.what());
  } catch (...) {
    return report(et::Error::Internal, "an unknown exception");
  }
}

class VulkanBackend final : public et::BackendInterface {
 public:
  bool is_available() const override {
    return with_error_codes([] { Device::select(""); }) == et::Error::Ok;
  }

  et::Result<et::DelegateHandle*> init(et::BackendInitContext& context,
                                       et::FreeableBuffer* processed,
                                       et::ArrayRef<et::CompileSpec>) const override {
    LoadedDelegate* delegate = nullptr;
    const et::Error code = with_error_codes([&] {
      delegate = new LoadedDelegate(take(std::move(*processed)), context.get_named_data_map());
    });
    if (code != et::Error::Ok) return code;
    return delegate;
  }

  et::Error execute(et::BackendExecutionContext&, et::DelegateHandle* handle,
                    et::Span<EValue*> arguments) const override {
    return with_error_codes([&] { static_cast<LoadedDelegate*>(handle)->execute(arguments); });
  }

  void destroy(et::DelegateHandle* handle) const override {
    delete static_cast<LoadedDelegate*>(handle);
  }
};

et::Error register_vulkan_backend() {
  // It is never destroyed, as a program's static modules may outlive this library's objects.
  static auto* const backend = new VulkanBackend;
  const et::Error code = et::register_backend({"VulkanBackend", backend});
  if (code == et::Error::Ok) return code;
  et::runtime_init();
  return report(code, "cannot register as VulkanBackend; is ExecuTorch's own linked too?");
}

[[maybe_unused]] const et::Error registration = register_vulkan_backend();

}  // namespace
}  // namespace pumice::delegate
