#pragma once

#include <unordered_set>

#include "runtime/call/segment.hpp"
#include "runtime/internal.hpp"

namespace pumice::runtime {

/// One entry point of a model, such as `forward`: a graph that runs over the model's weights and
/// state. A call is submitted, and then waited for.
class Method {
 public:
  /// Takes a lowered graph through the passes and onto the device. Throws TierError if a shader
  /// of `target`'s tier cannot be built.
  Method(std::shared_ptr<LoadedModel> model, Graph lowered, const Options& options,
         const Target& target);
  /// The only method of a new model.
  Method(std::shared_ptr<OpenDevice> device, Graph lowered, const Options& options,
         const Target& target);

  /// Its ports, symbols, requirements and warnings.
  const Graph& signature() const { return signature_; }
  const Device& device() const { return open_device()->capabilities().device; }
  const std::shared_ptr<OpenDevice>& open_device() const { return model_->device; }
  LoadedModel& model() const { return *model_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  std::vector<internal::KernelProfile> profile(const std::vector<Tensor>& inputs, int runs);

  void reset();

  const internal::TuningReport& tuning_report() const { return model_->tuning; }
  Stats stats() const;
  std::string describe() const;

 private:
  /// A call between `submit` and `wait`.
  struct Call {
    const Arguments& arguments;
    std::vector<Tensor> outputs;
    gpu::Commands* commands = nullptr;
  };

  void check_sizes(const std::vector<int64_t>& symbols);
  void set_symbols(const std::vector<int64_t>& symbols);
  /// Writes the inputs and hands the work to the device.
  void submit(Call& call);
  /// Returns when the device has done it. The outputs are right unless something overflowed.
  std::vector<Overflow> wait(Call& call);
  /// Widens what overflowed and runs the call again, on the state as it was before.
  void run_wider(Call& call, const std::vector<Overflow>& overflows);
  /// By kernel, its microseconds in each run.
  std::vector<std::vector<double>> time_kernels(const Arguments& arguments, int runs);

  Stats stats_unlocked() const;

  std::shared_ptr<LoadedModel> model_;
  Segment segment_;
  /// The graph without its nodes. It never changes, so threads may read it out of turn.
  const Graph signature_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  Ports ports_;
  Guards guards_;
  std::unordered_set<std::string> warned_;
  int64_t dispatches_ = 0;
};

}  // namespace pumice::runtime

namespace pumice {

class Model::Impl : public runtime::Method {
 public:
  using Method::Method;
};

struct ModelAccess {
  static runtime::Method& method(const Model& model) { return *model.impl_; }
};

}  // namespace pumice
