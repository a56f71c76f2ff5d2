#pragma once

#include <atomic>

#include "runtime/call/method.hpp"

namespace pumice {

/// A method, and the state that it runs over. Clones share the first but not the second.
class Model::Impl {
 public:
  Impl(std::shared_ptr<runtime::Method> method, std::shared_ptr<runtime::State> state)
      : method(std::move(method)), state(std::move(state)) {}
  ~Impl() { method->open_device()->settle_if_adopted(); }

  const std::shared_ptr<runtime::Method> method;
  const std::shared_ptr<runtime::State> state;
  /// Counts what may have changed the state.
  mutable std::atomic<uint64_t> uses = 0;
};

/// The runtime's view of the inside of a Model.
struct ModelAccess {
  static const Model::Impl& parts(const Model& model) { return *model.impl_; }
  static runtime::Method& method(const Model& model) { return *model.impl_->method; }
  static runtime::State& state(const Model& model) { return *model.impl_->state; }
  static Model make(std::shared_ptr<runtime::Method> method,
                    std::shared_ptr<runtime::State> state) {
    return Model(std::make_shared<Model::Impl>(std::move(method), std::move(state)));
  }
};

struct CallAccess {
  static Call submit(const Model& model, const std::vector<Tensor>& inputs,
                     const std::vector<Tensor>& outputs, runtime::Launch launch);
};

}  // namespace pumice
