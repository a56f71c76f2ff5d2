#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/generator.hpp"
#include "pumice/pumice.hpp"

// What the command line and the Python package need beyond the public API. It is neither
// installed nor exported: they link the objects themselves.
namespace pumice::internal {

/// It is followed by a zero byte.
std::string_view version();

/// From now on, a slow build of shaders counts them on standard error, if that is a terminal.
void show_progress();

/// Loads and calls ask `wanted` between their steps, on any of their threads, and throw
/// CancelledError if it says to stop. A model is then as it was before the call.
void set_interrupt_check(bool (*wanted)());

/// With NVIDIA's driver, has a fork of this process exit without running the exit handlers that
/// precede the opening of a device. That is for a program to choose, so the library never does.
void guard_forks();

/// Whether the operator table has this overload, as in "aten.add_.Tensor".
bool supports(std::string_view op);
/// Every entry of the table, sorted.
std::vector<std::string> operator_names();
/// The distinct operators of a model file that the table lacks, sorted. Needs no device.
std::vector<std::string> unsupported_operators(const std::filesystem::path& model,
                                               std::string_view method = {});

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The arrays of an .npz file, or the one array of an .npy file under an empty name.
std::vector<NamedTensor> read_tensors(const std::filesystem::path& path);
/// Writes an .npz file, whole or not at all. NumPy has no bfloat16, so that becomes float32.
void write_tensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors);
/// The same for an .npy file.
void write_tensor(const std::filesystem::path& path, const Tensor& tensor);
/// Writes any file, whole or not at all. Throws FormatError on failure.
void write_file(const std::filesystem::path& path, std::string_view contents);

/// Opens the device that a load with these options would, which then stays open.
void open_device(const Options& options);
/// The tensor where this model binds it in place. `Tensor::to` knows nothing of `Options::limits`.
Tensor resident_for(const Model& model, const Tensor& tensor);

/// How many workgroups the model's device runs side by side at the least.
int compute_units(const Model& model);

/// Puts named inputs in their places after the positional ones. Throws InputError.
std::vector<Tensor> order_inputs(const Model& model, const std::vector<Tensor>& positional,
                                 const std::map<std::string, Tensor>& named);
/// The places of the inputs that the model writes to.
const std::vector<int>& written_inputs(const Model& model);
/// A host tensor with memory of its own, which a model may write to.
Tensor writable_copy(const Tensor& tensor);

/// The buffers of `Model::state`, and host copies of some.
std::vector<TensorInfo> state_infos(const Model& model);
std::vector<Tensor> read_state(const Model& model, const std::vector<std::string>& names);
/// All that the model keeps from call to call, Pumice's own state too.
std::vector<std::string> state_names(const Model& model);
/// `to` must be another model on the same device, and have each of the buffers of `from`.
void copy_state(const Model& from, const Model& to);

/// How often the model and its copies were called, reset or given a state.
uint64_t use_count(const Model& model);

/// With `picks_precision`, the file's `generator_precision` replaces that of the options.
Generator load_generator(const std::filesystem::path& path, const Options& options,
                         bool picks_precision);
Generator load_generator(std::span<const std::byte> contents, const Options& options,
                         bool picks_precision);
/// What a Generator runs the file with by default. It is `model` for any other kind of file.
Precision generator_precision(const std::filesystem::path& path);
/// The prompt that `Generator::chat` makes.
std::vector<int64_t> chat_ids(const Generator& generator, const std::vector<Message>& messages);
/// How many tokens have gone through its model so far.
int64_t tokens_read(const Generator& generator);

/// As in "224", "s0=1..512" or "s0=1..".
std::string to_string(const Extent& size);

/// Host inputs of typical sizes that the model accepts, for benchmarks. Floats are standard normal,
/// bools true, integers that the host reads have their typical value, and other integers are 1,
/// which serves as a token id and as an attention mask.
std::vector<Tensor> typical_inputs(const Model& model, uint64_t seed = 0);

/// An operator call of the source model.
struct SourceNode {
  std::string name;
  std::string op;
  std::string module;
};

struct KernelProfile {
  std::string name;
  /// The template that it was generated from.
  std::string shader;
  Tier tier = Tier::baseline;
  std::vector<SourceNode> sources;
  /// Kernels of one level have no barrier between them in an ordinary call.
  int level = 0;
  int64_t groups = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
  /// Where the driver tells.
  std::optional<int64_t> registers;
  std::optional<int64_t> spills;
  /// The outermost choice that led to it, if there was one: see `Choice` in ir/graph/program.hpp.
  std::string problem;
  std::string candidate;
  std::vector<std::string> candidates;
  std::vector<double> work;
  /// GPU time, the median over the runs.
  double microseconds = 0;
};

/// Times each kernel by itself with timestamp queries. The result is in order of execution.
std::vector<KernelProfile> profile(const Model& model, const std::vector<Tensor>& inputs,
                                   int runs = 10);

/// A list of objects with these fields.
std::string to_json(const std::vector<KernelTime>& kernels);

/// The time that a call's kernels take at some sizes.
struct TunedSizes {
  std::vector<std::pair<std::string, int64_t>> symbols;
  double microseconds_before = 0;
  double microseconds = 0;
};

/// What a load with `Options::tune` did.
struct TuningReport {
  struct Outcome {
    std::string by_default;
    std::string chosen;
  };

  double seconds = 0;
  /// Candidates.
  int64_t timed = 0;
  int64_t untried = 0;
  bool is_stored = true;
  std::vector<TunedSizes> sizes;
  std::map<std::string, Outcome> problems;
};

const TuningReport& tuning_report(const Model& model);

struct ShaderFiles {
  std::string name;
  Tier tier = Tier::baseline;
  std::filesystem::path glsl;
  std::filesystem::path spirv;
};

/// Writes the shaders of a model for all its sizes, as a folder that `Options::shaders` can name.
/// With `Limits::minimum` they suit every device, and none is needed. Else they are the device's.
std::vector<ShaderFiles> write_model_shaders(const std::filesystem::path& model,
                                             const Options& options,
                                             const std::filesystem::path& folder);
/// Writes every template, expanded over its declared variants. Needs no device.
std::vector<ShaderFiles> write_template_shaders(const Options& options,
                                                const std::filesystem::path& folder);

}  // namespace pumice::internal
