#include "pumice/call.hpp"

#include "runtime/api/model_access.hpp"
#include "runtime/call/queued_call.hpp"

namespace pumice {

/// The caller's share in a call. The device's queue has the other.
class Call::Impl {
 public:
  explicit Impl(std::shared_ptr<runtime::QueuedCall> call) : call(std::move(call)) {}
  ~Impl() { call->abandon(); }

  const std::shared_ptr<runtime::QueuedCall> call;
};

Call CallAccess::submit(const Model& model, const std::vector<Tensor>& inputs,
                        const std::vector<Tensor>& outputs, runtime::Launch launch) {
  const auto& parts = ModelAccess::parts(model);
  ++parts.uses;
  return Call(std::make_shared<Call::Impl>(
      runtime::QueuedCall::submit(parts.method, parts.state, inputs, outputs, std::move(launch))));
}

Call::Call(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

std::vector<Tensor> Call::result() const { return impl_->call->result(); }
bool Call::done() const { return impl_->call->done(); }

}  // namespace pumice
