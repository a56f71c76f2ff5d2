#pragma once

#include <exception>

#include "runtime/call/method.hpp"

namespace pumice::runtime {

/// A call that does not wait. Until it is settled it keeps its method and its state alive.
class QueuedCall final : public Flight {
 public:
  /// What is wrong with the call goes into its result, and only an interrupt is thrown here.
  /// `launch` has the application's semaphores, if any.
  static std::shared_ptr<QueuedCall> submit(std::shared_ptr<Method> method,
                                            std::shared_ptr<State> state,
                                            const std::vector<Tensor>& inputs,
                                            const std::vector<Tensor>& outputs, Launch launch);

  std::vector<Tensor> result();
  bool done();
  /// Nobody will ask for the result. Once this returns, the call writes no host output.
  void abandon();

  bool is_running() const override;
  bool wait() override;
  void finish(bool was_skipped) noexcept override;

 private:
  /// Puts the call in the queue, with its work on the device. Else it runs it whole, or throws.
  void start(const std::shared_ptr<QueuedCall>& self, const std::vector<Tensor>& inputs,
             Launch& launch);
  /// Sets the traits and the launch for the planned invocation. Returns the number of a call that
  /// must be settled first, or else 0.
  uint64_t choose_launch(Launch& launch);
  /// For a call without a run: passes on the semaphores that are left.
  void relay(const Launch& launch);
  void conclude(bool was_skipped);

  std::shared_ptr<OpenDevice> device_;
  std::shared_ptr<Method> method_;
  std::shared_ptr<State> state_;
  Invocation invocation_;
  /// The resident inputs, each with the number of the call that was to write it.
  std::vector<std::pair<Tensor, uint64_t>> sources_;
  std::optional<Segment::Run> run_;
  std::optional<gpu::Commands> relay_;

  std::vector<Tensor> outputs_;
  std::exception_ptr error_;
  /// Held while host outputs are written.
  std::mutex mutex_;
  bool is_abandoned_ = false;
};

}  // namespace pumice::runtime
