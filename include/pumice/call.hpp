#pragma once

#include <memory>
#include <vector>

#include "pumice/api.hpp"
#include "pumice/tensor.hpp"

namespace pumice {

/// A call that `Model::submit` has started. Copies share it, and any thread may use it.
///
/// It may outlive its model. Dropping it neither waits nor stops the work, but from then on the
/// call writes to no host memory of the caller's.
class PUMICE_API Call {
 public:
  /// Waits for this call and those before it on the device. Returns its outputs, or throws what
  /// `Model::run` would have, as often as it is asked.
  std::vector<Tensor> result() const;
  /// Whether `result` would return or throw without waiting.
  bool done() const;

 private:
  class Impl;
  friend struct CallAccess;
  explicit Call(std::shared_ptr<Impl> impl);
  std::shared_ptr<Impl> impl_;
};

}  // namespace pumice
