#pragma once

#include <deque>
#include <unordered_set>

#include "passes/script.hpp"
#include "runtime/call/arguments.hpp"
#include "runtime/call/segment.hpp"
#include "runtime/internal.hpp"

namespace pumice::runtime {

/// One entry point of a model, such as `forward`: segments that run over the model's weights and a
/// state, and the script of the host's steps between them.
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
  const Options& options() const { return options_; }
  LoadedModel& model() const { return *model_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }

  /// `state` is the model's own, or a copy of it.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, State& state);
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) { return run(inputs, model_->state); }

  // The parts of a call, for those that do not wait. All but the first three need the model's lock.
  /// Whether a call has to read from the device, or write to its inputs, before it is done.
  bool needs_host(const std::vector<Tensor>& inputs) const;
  Arguments arguments_for(const std::vector<Tensor>& inputs,
                          const std::vector<Tensor>& destinations) const;
  Segment& last_segment() { return segments_.back(); }
  /// Takes the host's steps, and plans the last segment, for which the result is.
  Invocation take_steps(Arguments arguments, State& state);
  /// Counts the dispatches of the last segment, once it has started.
  void count_last_segment();
  /// A whole call. `inputs` are what the arguments were made of.
  std::vector<Tensor> run(Arguments arguments, const std::vector<Tensor>& inputs, State& state);

  /// It changes neither the state nor the inputs. A kernel in a loop counts for all its rounds.
  std::vector<internal::KernelProfile> profile(const std::vector<Tensor>& inputs, int runs,
                                               const State& state);

  void reset(State& state);
  void reset() { reset(model_->state); }

  const internal::TuningReport& tuning_report() const { return model_->tuning; }
  Stats stats() const;
  std::string describe() const;

 private:
  void check_sizes(const std::vector<int64_t>& symbols);
  /// By output of the last segment: it stays on the device.
  std::vector<bool> resident_results(const Arguments& arguments) const;
  Stats stats_unlocked() const;

  std::shared_ptr<LoadedModel> model_;
  /// The graph without its nodes. It never changes, so threads may read it out of turn.
  const Graph signature_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  passes::Script script_;
  std::deque<Segment> segments_;
  const Options options_;
  /// The last sizes that met the requirements.
  std::optional<std::vector<int64_t>> checked_;
  std::unordered_set<std::string> warned_;
  int64_t dispatches_ = 0;
};

}  // namespace pumice::runtime
