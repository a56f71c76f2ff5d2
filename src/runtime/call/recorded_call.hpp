#pragma once

#include "runtime/call/method.hpp"

namespace pumice::runtime {

/// A call in a command buffer of the application's, with all that its commands refer to.
class RecordedCall {
 public:
  RecordedCall(std::shared_ptr<Method> method, std::shared_ptr<State> state, void* command_buffer,
               const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

  /// Throws what the runs since the last check have reported.
  void check();

 private:
  std::shared_ptr<Method> method_;
  std::shared_ptr<State> state_;
  Invocation invocation_;
  Segment::Run run_;
};

}  // namespace pumice::runtime
