#pragma once

#include "runtime/call/method.hpp"

namespace pumice {

/// A method, and the state that it runs over. Clones share the first but not the second.
class Model::Impl {
 public:
  std::shared_ptr<runtime::Method> method;
  std::shared_ptr<runtime::State> state;
};

/// The runtime's view of the inside of a Model.
struct ModelAccess {
  static runtime::Method& method(const Model& model) { return *model.impl_->method; }
  static runtime::State& state(const Model& model) { return *model.impl_->state; }
  static Model make(std::shared_ptr<runtime::Method> method,
                    std::shared_ptr<runtime::State> state) {
    return Model(std::make_shared<Model::Impl>(Model::Impl{std::move(method), std::move(state)}));
  }
};

}  // namespace pumice
