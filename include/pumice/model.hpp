#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "pumice/api.hpp"
#include "pumice/call.hpp"
#include "pumice/device.hpp"
#include "pumice/dtype.hpp"
#include "pumice/options.hpp"
#include "pumice/tensor.hpp"

namespace pumice {

/// The values that a size, or an integer input, may take.
struct Extent {
  int64_t min = 0;
  /// Absent when unbounded.
  std::optional<int64_t> max;
  /// Empty when fixed. Otherwise a formula, such as "s0" or "2*s0 + 1", that ties sizes together.
  std::string symbol;
};

/// One input or output of a model.
struct TensorInfo {
  std::string name;
  DType dtype = DType::float32;
  std::vector<Extent> shape;
  /// A plain number in the source model. It travels as a tensor of rank 0.
  bool is_number = false;
};

struct Stats {
  /// Of the last call.
  int64_t dispatches = 0;
  /// The distinct pipelines that the model has needed so far.
  int64_t pipelines = 0;
  /// How often commands were recorded for a call so far.
  int64_t recordings = 0;
  /// Parameters that depend on dynamic sizes. A static model has none.
  int64_t uniform_bytes = 0;
  /// Device memory for activations.
  int64_t arena_bytes = 0;
  /// Device memory for weights, as packed at load. Methods and clones report what they share.
  int64_t weight_bytes = 0;
};

/// One kernel in a profile.
struct KernelTime {
  /// What it does, such as "conv" or "matmul".
  std::string name;
  /// The operators of the source model that it computes, and the module of the first.
  std::vector<std::string> operators;
  std::string module;
  int64_t flops = 0;
  int64_t bytes = 0;
  /// GPU time, the median over the runs.
  double microseconds = 0;
};

/// A model that is ready to run on a device. Copies share it, and any thread may call it.
class PUMICE_API Model {
 public:
  /// Reads a model file, compiles its kernels and uploads its weights.
  static Model load(const std::filesystem::path& path, const Options& options = {});
  /// Loads every method of a file, by name. They share their weights and their state, and their
  /// calls take turns.
  static std::map<std::string, Model> load_methods(const std::filesystem::path& path,
                                                   const Options& options = {});
  /// The same for the contents of a file, which are needed only until these return.
  static Model load(std::span<const std::byte> contents, const Options& options = {});
  static std::map<std::string, Model> load_methods(std::span<const std::byte> contents,
                                                   const Options& options = {});

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const Device& device() const;

  /// Returns when the work is complete. The outputs are resident if any input is, and a later call
  /// never overwrites them. Inputs are converted between float types, and between integer types
  /// where no value changes.
  ///
  /// If the model writes to an input, a call that succeeds changes that tensor's elements. It must
  /// have the model's dtype, must not be borrowed, and must share no memory with another input.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  /// The same with the first inputs by position and the rest by name.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs,
                          const std::map<std::string, Tensor>& named) const;

  /// Starts a call and returns. The calls on one device run in order, whatever their models, and
  /// any error comes with the call's result. Host inputs may be changed as soon as this returns.
  ///
  /// `outputs` is empty, or has a tensor of the right dtype and shape for each output to go into.
  /// One on the host is filled by the time the call is done. A resident one may at once be given to
  /// later calls, which fail if this one does and `result` has not said so yet.
  ///
  /// It waits if 4 calls of this model or 16 on the device are in flight, and for the steps that a
  /// model takes on the host.
  Call submit(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs = {}) const;

  /// Buffers that the model changes stay on the device from call to call. This restores them.
  void reset() const;
  /// Host copies of those buffers, by their names in the module.
  std::map<std::string, Tensor> state() const;
  /// Replaces some or all of them, converting as `run` does. A wrong name, shape or dtype throws
  /// InputError and changes nothing.
  void set_state(const std::map<std::string, Tensor>& state) const;
  /// A model with the same weights and kernels, and its own copy of the state as it is now. Its
  /// calls take turns with this one's.
  Model clone() const;

  Stats stats() const;
  /// JSON: the inputs, outputs, device, memory and kernels, for the sizes of the last call.
  std::string describe() const;
  /// Times each kernel by itself, in order of execution. It changes neither state nor inputs.
  std::vector<KernelTime> profile(const std::vector<Tensor>& inputs, int runs = 10) const;

 private:
  class Impl;
  friend struct ModelAccess;
  explicit Model(std::shared_ptr<Impl> impl);
  std::shared_ptr<Impl> impl_;
};

}  // namespace pumice
